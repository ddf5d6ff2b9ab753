// Draws lines over time with uPlot. Times are in milliseconds.

import { clock, figure, moment } from "./words.js";

const colour = (name) => () => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
const GOOD_NEWS = ["cleared", "online", "expired"];

function timeLabels(_plot, ticks, _axis, _space, step) {
  const time = { hourCycle: "h23", hour: "2-digit", minute: "2-digit" };
  if (step < 6e4) time.second = "2-digit";
  if (step < 1e3) time.fractionalSecondDigits = 3;
  const days = ticks.map((tick) => new Date(tick).toLocaleDateString([], { day: "numeric", month: "short" }));
  return ticks.map((tick, index) => {
    if (step >= 864e5) return days[index];
    return new Date(tick).toLocaleTimeString([], time) + (days[index] === days[index - 1] ? "" : `\n${days[index]}`);
  });
}

// A line is broken where readings are missing for far longer than usual.
function columns(buckets) {
  const gaps = buckets.slice(1).map((bucket, index) => bucket.time - buckets[index].time);
  const longest = 10 * gaps.toSorted((a, b) => a - b)[Math.floor(gaps.length * 0.9)];
  const rows = buckets.flatMap((bucket, index) => [
    [bucket.time, bucket.mean, bucket.max, bucket.min],
    ...(gaps[index] > longest ? [[bucket.time + gaps[index] / 2, null, null, null]] : []),
  ]);
  return [0, 1, 2, 3].map((part) => rows.map((row) => row[part]));
}

export class Plot {
  #chart = null;
  #lines = [];
  #marks = [];
  #times = [0, 1];

  // `leastRange` keeps a wobble from filling the height.
  constructor(element, { height, readout, label = figure, leastRange = 0, onZoom }) {
    Object.assign(this, { element, height, readout, label, leastRange, onZoom });
    new ResizeObserver(() => this.#chart?.setSize(this.#size())).observe(element);
  }

  #size = () => ({ width: this.element.clientWidth, height: this.height });

  // Each line is a list of buckets, with a time, a mean, a minimum and a maximum.
  draw(lines, times, marks = []) {
    const isAlike = this.#chart && lines.length === this.#lines.length;
    [this.#lines, this.#times, this.#marks] = [lines, times, marks];
    if (!isAlike) this.#chart?.destroy();
    if (!lines.length) return (this.#chart = null);
    const data = uPlot.join(lines.map(columns));
    if (isAlike) this.#chart.setData(data);
    else this.#chart = new uPlot(this.#options(), data, this.element);
  }

  #range = (_plot, low, high) => {
    const margin = Math.max((high - low) * 0.08, (this.leastRange - high + low) / 2) || Math.abs(high) * 0.01 || 1;
    return [low - margin, high + margin];
  };

  #options() {
    const ink = { stroke: colour("quiet"), grid: { stroke: colour("rule"), width: 1 }, ticks: { show: false }, font: "11px system-ui" };
    const edge = { stroke: colour("edge"), points: { show: false } };
    const line = (index) => ({ stroke: colour(index % 2 ? "second" : "accent"), width: 1.5 });
    const values = (_plot, ticks) => ticks.map(this.label);
    const width = (_plot, labels) => 14 + 6.5 * Math.max(3, ...(labels ?? []).map((label) => label.length));
    return {
      ...this.#size(),
      ms: 1,
      legend: { show: false },
      scales: { x: { range: () => this.#times }, y: { range: this.#range } },
      axes: [{ ...ink, values: timeLabels, space: 70, size: 36 }, { ...ink, values, size: width, space: 22 }],
      series: [{}, ...this.#lines.flatMap((_, index) => [line(index), edge, edge])],
      bands: this.#lines.map((_, index) => ({ series: [3 * index + 2, 3 * index + 3], fill: colour("band") })),
      cursor: { y: false, drag: { x: Boolean(this.onZoom), setScale: false }, bind: { dblclick: () => null } },
      hooks: { setSelect: [this.#zoom], setCursor: [this.#read], draw: [this.#drawMarks] },
    };
  }

  #zoom = (chart) => {
    const { left, width } = chart.select;
    if (width > 4) this.onZoom([left, left + width].map((place) => Math.round(chart.posToVal(place, "x"))));
    chart.setSelect({ left: 0, width: 0 }, false);
  };

  #read = (chart) => {
    const distance = (item) => Math.abs(chart.valToPos(item.time, "x") - chart.cursor.left);
    const nearest = (items) => items.reduce((best, item) => (distance(item) < distance(best) ? item : best), items[0]);
    const [bucket, mark] = [nearest(this.#lines.flat()), nearest(this.#marks)];
    if (chart.cursor.left < 0 || !this.readout) return;
    const range = bucket.count > 1 ? `, the mean of ${bucket.count} from ${figure(bucket.min)} to ${figure(bucket.max)}` : "";
    const value = bucket.count > 1 ? +bucket.mean.toPrecision(10) : bucket.mean;
    const event = mark && distance(mark) < 6 ? ` · ${mark.rule} ${mark.state ?? "event"} at ${clock(mark.time)}` : "";
    this.readout.textContent = `${moment(bucket.time)}: ${figure(value)}${range}${event}`;
  };

  #drawMarks = ({ ctx, bbox, valToPos }) => {
    ctx.save();
    ctx.setLineDash([4, 3]);
    ctx.lineWidth = devicePixelRatio;
    const isGood = (mark) => GOOD_NEWS.includes(mark.state);
    const shown = this.#marks.filter(({ time }) => time >= this.#times[0] && time <= this.#times[1]);
    // An alarm must not hide under its end.
    for (const mark of shown.toSorted((a, b) => isGood(b) - isGood(a))) {
      const x = valToPos(mark.time, "x", true);
      ctx.strokeStyle = colour(isGood(mark) ? "good" : "bad")();
      ctx.stroke(new Path2D(`M${x},${bbox.top}v${bbox.height}`));
    }
    ctx.restore();
  };
}
