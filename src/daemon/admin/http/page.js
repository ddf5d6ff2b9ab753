// Names and payloads come from devices, so they reach the page only as text nodes.

const byId = (id) => document.getElementById(id);
const sleep = (ms) => new Promise((done) => setTimeout(done, ms));
let now = Date.now(); // By the gateway's clock.
let chosen = null;

function dress(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.filter(Boolean));
  return element;
}
const html = (tag, style, ...children) => dress(document.createElement(tag), { class: style }, children);
const svg = (tag, attributes, ...children) =>
  dress(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

async function get(path, query = {}) {
  // Built from the origin, since an address with a password in it can't be fetched.
  const url = new URL(`api/${path}?${new URLSearchParams(query)}`, location.origin + location.pathname);
  const response = await fetch(url);
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

function scaled(value, units) {
  const [size, name] = units.find(([size]) => Math.abs(value) >= size) ?? units.at(-1);
  return `${+(value / size).toFixed(Math.abs(value) < 10 * size ? 1 : 0)} ${name}`;
}
const size = (bytes) => scaled(bytes, [[2 ** 30, "GiB"], [2 ** 20, "MiB"], [1024, "KiB"], [1, "B"]]);
const span = (ms) => scaled(ms, [[31536e6, "y"], [864e5, "d"], [36e5, "h"], [6e4, "min"], [1e3, "s"], [1, "ms"]]);
const ago = (time) => (now - time < 1000 ? "now" : `${span(now - time)} ago`);
const clock = (time) => new Date(time).toLocaleTimeString([], { hourCycle: "h23" });
const skew = (ms) => (ms === null ? "–" : (ms > 0 ? "+" : "") + span(ms));
const figure = (value) => String(+value.toPrecision(4));
const counts = (tally) =>
  Object.entries(tally ?? {})
    .filter(([fate, count]) => count > 0 || fate === "accepted")
    .map(([fate, count]) => `${count.toLocaleString()} ${fate.replace("_", " ")}`)
    .join(", ");

function card(stage, about, detail) {
  const error = stage.last_error;
  return html(
    "div",
    `card ${stage.state ?? ""}`,
    html("span", "rate", `${+stage.per_second.toFixed(stage.per_second < 10 ? 2 : 0)}/s`),
    html("b", "", stage.name),
    html("span", "quiet", ` ${about}`),
    html("p", "", detail),
    error && html("p", stage.state === "down" ? "bad" : "quiet", `${ago(error.at)}: ${error.message}`),
  );
}

function warn(troubles) {
  byId("trouble").textContent = troubles.filter(Boolean).join(" ");
  byId("trouble").hidden = !troubles.some(Boolean);
}

async function showStatus() {
  const status = await get("status");
  const { outbox, disk } = status;
  now = status.now;
  document.title = `${status.gateway} · tidegate`;
  byId("gateway").textContent = status.gateway;
  byId("about").textContent = `tidegate ${status.version}, running for ${span(status.uptime_ms)}`;
  const notices = status.notices.map((notice) => `In ${notice.about}: ${notice.message}.`);
  const damage = status.damage.map((own) => `${own.file} was damaged ${ago(own.at)}. Lost: ${own.lost ?? "nothing"}.`);
  warn([status.paused && `Intake is paused: ${status.paused}.`, !status.clock_set && "The gateway's clock is not set.", ...damage, ...notices]);
  const state = (own) => `${own.type}, ${own.state}`;
  const rule = (own) => card(own, `${own.type} of ${own.from.join(", ") || "messages"}`, counts(own.readings));
  const sink = (own) => {
    const waiting = own.backlog.bytes ? `, ${size(own.backlog.bytes)} waiting` : "";
    return card(own, state(own), `${own.delivered.toLocaleString()} delivered${own.set_aside ? `, ${own.set_aside} set aside` : ""}${own.stale ? `, ${own.stale} stale` : ""}${waiting}`);
  };
  byId("sources").replaceChildren(...status.sources.map((own) => card(own, state(own), counts(own.readings))));
  byId("rules").replaceChildren(...status.rules.map(rule));
  byId("sinks").replaceChildren(...status.sinks.map(sink));
  byId("fill").value = outbox.bytes / outbox.limit;
  byId("backlog").textContent =
    `Backlog ${size(outbox.bytes)} of ${size(outbox.limit)}` +
    (outbox.oldest === null ? "" : `, the oldest from ${ago(outbox.oldest)}`) +
    (outbox.full_in_ms === null ? "" : `, full in about ${span(outbox.full_in_ms)}`);
  byId("disk").textContent =
    `State ${size(disk.state_bytes)}` +
    (disk.free_bytes === null ? "" : `, ${size(disk.free_bytes)} free`) +
    (disk.written_bytes_per_day === null ? "" : `, writes ${size(disk.written_bytes_per_day)} a day`) +
    (status.history?.since ? `, history since ${ago(status.history.since)}` : "");
}

async function showDevices() {
  const query = () => ({ search: byId("search").value, sort: byId("sort").value });
  const asked = query();
  const { devices, has_more } = await get("devices", asked);
  if (JSON.stringify(asked) !== JSON.stringify(query())) return;
  const row = (device) => {
    const name = html("button", "", device.device);
    const cells = [ago(device.heard), device.time_from === "never_set" ? "never set" : skew(device.skew_ms), device.held, device.late, device.rejected];
    const isChosen = chosen.name === device.device && chosen.source === device.source;
    const row = html("tr", isChosen ? "chosen" : "", html("td", "", name), ...cells.map((cell) => html("td", "", `${cell}`)));
    row.onclick = () => {
      chosen = { name: device.device, source: device.source };
      for (const other of byId("devices").children) other.classList.toggle("chosen", other === row);
      showDevice();
    };
    return row;
  };
  if (!chosen && devices.length) {
    chosen = { name: devices[0].device, source: devices[0].source };
    await showDevice();
  }
  byId("devices").replaceChildren(...devices.map(row));
  byId("more").textContent = has_more ? "There are more. Search to find them." : devices.length ? "" : "No device found.";
}

// Each point is a time, a value, and the lowest and highest value around it.
function plot(title, points, label) {
  const [width, height, left] = [byId("plots").clientWidth, 130, 58];
  const scale = (values, from, to) => {
    const [low, high] = [Math.min(...values), Math.max(...values)];
    return [low, high, (value) => (high > low ? from + ((value - low) / (high - low)) * (to - from) : (from + to) / 2)];
  };
  const [first, last, x] = scale(points.map(([time]) => time), left, width - 6);
  const [low, high, y] = scale(points.flatMap((point) => point.slice(1)), height - 22, 8);
  const path = (part) => points.map((point) => `${x(point[0])},${y(point[part] ?? point[1])}`);
  const level = (value) => [
    svg("line", { x1: left, x2: width, y1: y(value), y2: y(value) }),
    svg("text", { x: left - 6, y: y(value) + 4, "text-anchor": "end" }, label(value)),
  ];
  return [
    html("p", "", title),
    svg(
      "svg",
      { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": title },
      ...[...new Set([low, high])].flatMap(level),
      svg("text", { x: left, y: height - 4 }, clock(first)),
      svg("text", { x: width, y: height - 4, "text-anchor": "end" }, clock(last)),
      svg("polygon", { points: [...path(2), ...path(3).reverse()].join(" ") }),
      svg("polyline", { points: path(1).join(" ") }),
      ...points.map(([time, value]) => svg("circle", { cx: x(time), cy: y(value), r: 2.5 })),
    ),
  ];
}

async function showDevice() {
  if (!chosen) return;
  const asked = chosen;
  const { device, windows } = await get("device", asked);
  if (asked !== chosen) return;
  byId("chosen").textContent = device.device;
  byId("facts").textContent = [
    `Source ${device.source}`,
    { own: "its own times", corrected: "corrected times", arrival: "stamped on arrival", never_set: "its clock is not set" }[device.time_from],
    device.watermark !== null && `watermark ${clock(device.watermark)}`,
    device.drift_ppm !== null && `drift ${device.drift_ppm} ppm`,
    device.glitches && `counter glitches ${device.glitches}`,
    device.restarts && `counter restarts ${device.restarts}`,
    device.meter_changes && `changes of meter ${device.meter_changes}`,
    ...Object.entries(device.labels).map(([name, text]) => `${name} ${text}`),
  ].filter(Boolean).join(", ");

  const series = new Map();
  for (const window of windows.toSorted((a, b) => a.start - b.start)) {
    for (const { name, aggregate, value, range } of window.fields) {
      const title = `${name}, ${aggregate} by ${window.rule}`;
      series.set(title, [...(series.get(title) ?? []), [window.start, value, ...(range ?? [])]]);
    }
  }
  const [choice, titles] = [byId("series"), [...series.keys()].sort()];
  if ([...choice.options].map((option) => option.value).join() !== titles.join()) {
    choice.replaceChildren(...titles.map((title) => new Option(title, title, false, title === choice.value)));
  }
  choice.hidden = titles.length < 2;
  // Windows that close together, as after an upload, make one point.
  const timed = windows.filter((window) => window.skew_ms !== null);
  const skews = [...new Map(timed.map((window) => [window.at - (window.at % 1000), window.skew_ms]))];
  byId("plots").replaceChildren(
    ...(titles.length ? plot(choice.value, series.get(choice.value), figure) : [html("p", "quiet", "Its next window will show here.")]),
    ...(skews.length ? plot("Its clock, against the gateway's", skews, skew) : []),
  );
}

async function showRecent() {
  const { events, rejections } = await get("recent");
  const item = (time, who, what, quoted) =>
    html("li", "", html("span", "quiet", `${clock(time)} `), html("b", "", who), ` ${what}`, quoted && html("code", "", quoted));
  const told = (data) => Object.entries(data).map(([name, value]) => `${name} ${typeof value === "string" ? value : JSON.stringify(value)}`);
  const fill = (id, items) => byId(id).replaceChildren(...(items.length ? items.reverse() : [html("li", "quiet", "None since the start.")]));
  fill("events", events.map((own) => item(own.at, own.key, `${own.rule}: ${told(own.data).join(", ")}`)));
  fill("rejections", rejections.map((own) => item(own.at, own.device ?? own.key ?? own.source, own.reason, own.payload)));
}

// An answer that took long is asked for seldom, so that an open page costs the gateway little.
async function keepShowing(show, complain = () => {}) {
  for (;;) {
    const began = performance.now();
    await show().catch(complain);
    await sleep(Math.max(2000, 10 * (performance.now() - began)));
    while (document.hidden) await sleep(500);
  }
}

let typing;
byId("search").oninput = () => {
  clearTimeout(typing);
  typing = setTimeout(showDevices, 250);
};
byId("sort").onchange = showDevices;
byId("series").onchange = showDevice;
keepShowing(showStatus, () => warn(["The gateway doesn't answer. This is the last that was seen of it."]));
for (const show of [showDevices, showDevice, showRecent]) keepShowing(show);
