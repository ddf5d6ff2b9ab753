import { byId, html, keyed, show } from "./dom.js";
import { address, get, giveUpRequests, keepShowing } from "./gateway.js";
import { Plot } from "./plot.js";
import { clock, counts, moment, size, skew, span } from "./words.js";

const QUOTED_BYTES = 512;
let now = null; // By the gateway's clock.
let lastContact = null;
let queries = [];
// A device has a source and a key, a group a rule and a key, and a query only a rule.
let chosen = null;
let series = "";
let zoom = null;
let stretch = byId("stretch").value;
let skews = [];
let plotting = new AbortController();

const ago = (time) => (now - time < 1000 ? "now" : `${span(now - time)} ago`);
const isChosen = (subject) => JSON.stringify(subject) === JSON.stringify(chosen);
const link = (subject, text) => keyed(subject, html("button", `link ${isChosen(subject) ? "chosen" : ""}`, text));

function card(stage, about, detail) {
  const error = stage.state === "down" && stage.last_error;
  const rate = html("span", "rate", `${+stage.per_second.toFixed(stage.per_second < 10 ? 2 : 0)}/s`);
  const lines = [html("p", "", detail), error && html("p", "bad", error.message)];
  return keyed(stage.name, html("div", `card ${stage.state ?? ""}`, rate, html("b", "", stage.name), html("span", "quiet", ` ${about}`), ...lines));
}

function describeBacklog({ outbox, sinks }) {
  if (!outbox.bytes) return "Nothing waits to be sent";
  const isStuck = sinks.some((sink) => sink.state === "down" && sink.backlog.bytes);
  return (
    `${size(outbox.bytes)} waiting, of ${size(outbox.limit)} at most` +
    (outbox.oldest === null ? "" : `, the oldest from ${ago(outbox.oldest)}`) +
    (isStuck && outbox.full_in_ms >= 1000 ? `; full in about ${span(outbox.full_in_ms)}` : "")
  );
}

function showFlow(status) {
  const { outbox, disk } = status;
  const state = (own) => `${own.type}, ${own.state}`;
  const delivered = (own) =>
    counts({ delivered: own.delivered, set_aside: own.set_aside, stale: own.stale }) || "Nothing delivered yet";
  const waiting = (own) => (own.backlog.bytes ? `, ${size(own.backlog.bytes)} waiting` : "");
  show("sources", ...status.sources.map((own) => card(own, state(own), counts(own.readings))));
  show("rules", ...status.rules.map((own) => card(own, `${own.type} of ${own.from.join(", ") || "messages"}`, counts(own.readings))));
  show("sinks", ...status.sinks.map((own) => card(own, state(own), delivered(own) + waiting(own))));
  byId("fill").value = outbox.bytes / outbox.limit;
  show("backlog", describeBacklog(status));
  show(
    "disk",
    `State ${size(disk.state_bytes)}` +
      (disk.free_bytes === null ? "" : `, ${size(disk.free_bytes)} free`) +
      (disk.written_bytes_per_day === null ? "" : `, writes ${size(disk.written_bytes_per_day)} a day`) +
      (status.history?.since ? `, history of ${span(now - status.history.since)}` : ""),
  );
}

async function showStatus() {
  const status = await get("status", {}, AbortSignal.timeout(3000)).catch(giveUpRequests);
  document.body.classList.toggle("lost", !status);
  if (!status) {
    const since = lastContact ? ` The last contact was at ${moment(lastContact)}, and the figures below are from then.` : "";
    return show("contact", `The gateway doesn't answer.${since}`);
  }
  [now, lastContact] = [status.now, Date.now()];
  queries = status.rules.filter((rule) => rule.type === "query" && !rule.name.includes("#")).map((rule) => rule.name);
  document.title = `${status.gateway} · tidegate`;
  show("contact");
  show("gateway", status.gateway);
  show("about", `tidegate ${status.version}, running for ${span(status.uptime_ms)}`);
  const troubles = [
    status.paused && `Intake is paused: ${status.paused}.`,
    !status.clock_set && "The gateway's clock is not set.",
    ...status.damage.map((own) => `${own.file} was damaged ${ago(own.at)}. Lost: ${own.lost ?? "nothing"}.`),
    ...status.notices.map((notice) => `In ${notice.about}: ${notice.message}.`),
  ];
  show("trouble", ...troubles.filter(Boolean).map((trouble) => html("li", "", trouble)));
  showFlow(status);
}

async function showAlarms() {
  const { items, has_more } = await get("alarms");
  const item = ({ rule, source, key, alarm }) => {
    const what = alarm === true ? "is offline" : `has ${alarm.field} ${alarm.side} ${alarm.limit}`;
    return keyed([rule, source, key], html("li", "", html("b", "", rule), ": ", source ? link({ source, key }, key) : key, ` ${what}`));
  };
  show("alarms", ...items.map(item), has_more && html("li", "", "There are more."));
}

function choose(subject) {
  [chosen, series, skews] = [subject, "", []];
  getSelection().removeAllRanges();
  show("chosen", subject.key ?? subject.rule);
  show("facts");
  show("series");
  plots.history.draw([]);
  plots.skew.draw([]);
  for (const refresh of [showHistory, showFacts, showDevices, showGroups]) refresh().catch(() => {});
}

async function showDevices() {
  const query = () => ({ search: byId("search").value, sort: byId("sort").value });
  const asked = query();
  const { devices, has_more } = await get("devices", asked);
  if (JSON.stringify(asked) !== JSON.stringify(query()) || now === null) return;
  const row = (device) => {
    const subject = { source: device.source, key: device.device };
    const problems = counts({ held: device.held, late: device.late, rejected: device.rejected });
    const name = html("td", "", link(subject, device.device), html("small", "quiet", [device.source, problems].filter(Boolean).join(", ")));
    const cells = [ago(device.heard), device.time_from === "never_set" ? "never set" : skew(device.skew_ms)];
    return keyed(subject, html("tr", isChosen(subject) ? "chosen" : "", name, ...cells.map((cell) => html("td", "", cell))));
  };
  show("devices", ...devices.map(row));
  show("more", has_more ? "There are more. Search to find them." : devices.length ? "" : "No device found.");
  if (!chosen && devices.length) choose({ source: devices[0].source, key: devices[0].device });
}

async function showGroups() {
  const { items, has_more } = await get("groups");
  const all = [...queries.map((rule) => link({ rule }, rule)), ...items.map(({ rule, key }) => link({ rule, key }, `${key} (${rule})`))];
  show("groups", all.length && html("b", "", "Queries and groups"), ...all, has_more && "There are more.");
}

async function showFacts() {
  const asked = chosen;
  if (!asked) return;
  if (!asked.source) {
    return show("facts", asked.key ? `The readings of this group of ${asked.rule}` : "The rows that this query gives on the history");
  }
  const { device } = await get("device", { name: asked.key, source: asked.source });
  if (asked !== chosen) return;
  const facts = [
    `Source ${device.source}`,
    { own: "its own times", corrected: "corrected times", arrival: "stamped on arrival", never_set: "its clock is not set" }[device.time_from],
    device.watermark !== null && `watermark ${clock(device.watermark)}`,
    device.drift_ppm !== null && `drift ${device.drift_ppm} ppm`,
    device.glitches && `counter glitches ${device.glitches}`,
    device.restarts && `counter restarts ${device.restarts}`,
    device.meter_changes && `changes of meter ${device.meter_changes}`,
    ...Object.entries(device.labels).map(([name, text]) => `${name} ${text}`),
  ];
  show("facts", facts.filter(Boolean).join(", "));
  const mean = device.skew_ms;
  if (mean !== null && device.heard > (skews.at(-1)?.time ?? 0)) skews = [...skews.slice(-900), { time: device.heard, mean, min: mean, max: mean }];
  plots.skew.draw(skews.length > 1 ? [skews] : [], [skews[0]?.time, skews.at(-1)?.time]);
}

async function showHistory() {
  if (!chosen || now === null) return;
  plotting.abort();
  const { signal } = (plotting = new AbortController());
  const length = Number(stretch);
  // A device's clock may be ahead, so only a zoom has an end.
  const asked = { ...chosen, series, from: zoom?.[0] ?? (length ? now - length : ""), to: zoom?.[1] ?? "" };
  byId("download").href = address("history.csv", asked);
  try {
    const [found, marks] = await Promise.all([get("history", asked, signal), get("events", asked, signal)]);
    series = found.series ?? "";
    const times = found.lines.flat().map((bucket) => bucket.time);
    plots.history.draw(found.lines, zoom ?? [Math.min(...times) - 500, Math.max(...times, ...marks.map((mark) => mark.time)) + 500], marks);
    show("series", ...[...new Set([...found.names, series].filter(Boolean))].map((name) => keyed(name, new Option(name, name))));
    byId("series").value = series;
    byId("download").href = address("history.csv", { ...asked, series });
    show("empty", !times.length && "The history has nothing in this stretch.");
  } catch (error) {
    if (error.name !== "AbortError" && error.name !== "TypeError") show("empty", error.message);
    throw error;
  }
}

// A payload is quoted as text, of which only the start is kept.
function quote(payload) {
  const escaped = payload.replace(/[\0-\x08\x0b\x0c\x0e-\x1f]/g, (byte) => `\\x${byte.charCodeAt(0).toString(16).padStart(2, "0")}`);
  const isCut = new TextEncoder().encode(payload.replaceAll("\ufffd", "?")).length >= QUOTED_BYTES - 3;
  const isBinary = escaped !== payload || payload.slice(0, isCut ? -1 : undefined).includes("\ufffd");
  const notes = [isBinary && "not text", isCut && `only the first ${QUOTED_BYTES} bytes`, !payload && "empty"].filter(Boolean);
  return [html("code", "", escaped), notes.length && html("small", "quiet", `(${notes.join("; ")})`)];
}

async function showRecent() {
  const { events, rejections } = await get("recent");
  const item = (record, who, ...rest) => keyed(record.id, html("li", "", html("span", "quiet", `${clock(record.at)} `), html("b", "", who), ...rest));
  const told = (data) => Object.entries(data).map(([name, value]) => `${name} ${typeof value === "string" ? value : JSON.stringify(value)}`);
  const fill = (id, items) => show(id, ...items.reverse(), !items.length && keyed("none", html("li", "quiet", "None since the start.")));
  fill("events", events.map((own) => item(own, own.key, ` ${own.rule}: ${told(own.data).join(", ")}`)));
  const where = (own) => (own.topic === undefined ? "" : ` on ${own.topic}:`);
  fill("rejections", rejections.map((own) => item(own, own.device ?? own.key ?? own.source, `${where(own)} ${own.reason}`, ...quote(own.payload))));
}

function zoomTo(times) {
  zoom = times;
  byId("whole").hidden = !zoom;
  showHistory().catch(() => {});
}

const plots = {
  history: new Plot(byId("history"), { height: 260, readout: byId("readout"), onZoom: zoomTo }),
  skew: new Plot(byId("skew"), { height: 110, label: skew, leastRange: 2000 }),
};

document.onclick = ({ target }) => target.matches("button.link") && choose(JSON.parse(target.dataset.key));
let typing;
byId("search").oninput = () => {
  clearTimeout(typing);
  typing = setTimeout(showDevices, 250);
};
byId("sort").onchange = showDevices;
byId("series").onchange = ({ target }) => {
  series = target.value;
  zoomTo(zoom);
};
function showStretch() {
  byId("day").value = "";
  if (byId("stretch").value === "day") byId("stretch").value = stretch;
  stretch = byId("stretch").value;
  zoomTo(null);
}
byId("stretch").onchange = byId("whole").onclick = byId("history").ondblclick = showStretch;
byId("day").onchange = ({ target }) => {
  if (!target.value) return showStretch();
  const start = new Date(`${target.value}T00:00`);
  byId("stretch").value = "day";
  zoomTo([+start, new Date(start).setDate(start.getDate() + 1)]);
};

await showStatus();
keepShowing(showStatus, 1000, 0);
for (const refresh of [showAlarms, showDevices, showGroups, showFacts, showRecent]) keepShowing(refresh);
keepShowing(showHistory, 5000, 20);
