// Sizes, times and counts, as people say them.

function scaled(value, units) {
  const [size, name] = units.find(([size]) => Math.abs(value) >= size) ?? units.at(-1);
  return `${+(value / size).toFixed(Math.abs(value) < 10 * size ? 1 : 0)} ${name}`;
}

export const size = (bytes) => scaled(bytes, [[2 ** 30, "GiB"], [2 ** 20, "MiB"], [1024, "KiB"], [1, "B"]]);
export const span = (ms) => scaled(ms, [[31536e6, "y"], [864e5, "d"], [36e5, "h"], [6e4, "min"], [1e3, "s"], [1, "ms"]]);
export const skew = (ms) => (ms === null ? "–" : (ms > 0 ? "+" : "") + span(ms));
export const clock = (time) => new Date(time).toLocaleTimeString([], { hourCycle: "h23" });
export const moment = (time) => `${new Date(time).toLocaleDateString([], { dateStyle: "medium" })} ${clock(time)}`;
export const figure = (value) =>
  value && (Math.abs(value) >= 1e15 || Math.abs(value) < 1e-6)
    ? String(+value.toPrecision(12))
    : value.toLocaleString([], { maximumSignificantDigits: 12 });

export const counts = (tally) =>
  Object.entries(tally ?? {})
    .filter(([fate, count]) => count > 0 || fate === "accepted")
    .map(([fate, count]) => `${count.toLocaleString()} ${fate.replace("_", " ")}`)
    .join(", ");
