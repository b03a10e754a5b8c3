// Live line charts. The API keeps no history, so each chart remembers what it has been shown.

/** @import { Item } from "../api.js" */
/** @import { Format } from "./format.js" */
import { currentPath } from "../place.js";
import { h, patch } from "./dom.js";
import { compact, count, duration, micros, moment, rate } from "./format.js";
import { card } from "./layout.js";

/** @typedef {{time: number, values: (number | undefined)[]}} Sample */
/** @typedef {{samples: Sample[], pointedAt?: number}} History `pointedAt` is a share of the width. */

const SPANS_MS = [60_000, 120_000, 240_000, 600_000];
const LONGEST_STEP_MS = 45_000;
const MAX_CHARTS = 40;
const [WIDTH, HEIGHT] = [1000, 200];

/** The one drawn longest ago comes first. @type {Map<string, History>} */
const histories = new Map();

/** @param {string} key @param {Sample} sample */
function record(key, sample) {
  const history = histories.get(key) ?? { samples: [] };
  history.samples = [...history.samples.filter(({ time }) => sample.time - time <= Math.max(...SPANS_MS)), sample];
  histories.delete(key);
  histories.set(key, history);
  if (histories.size > MAX_CHARTS) histories.delete([...histories.keys()][0]);
  return history;
}

/** The top of an axis whose middle is round too. @param {number} most */
function ceiling(most) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(most, 1)));
  return unit * ([2, 4, 6, 8].find((step) => step * unit >= most) ?? 10);
}

/** Adds these values to the chart of this title on this page, and draws it.
 * @param {string} title @param {Record<string, number | undefined>} series @param {Format} format @param {Format} [axisFormat] */
export function chart(title, series, format, axisFormat = compact) {
  const now = Date.now();
  const history = record(`${currentPath()} ${title}`, { time: now, values: Object.values(series) });
  const { samples } = history;
  const span = SPANS_MS.find((span) => span >= now - samples[0].time) ?? 0;
  const top = ceiling(Math.max(...samples.flatMap(({ values }) => values.map((value) => value ?? 0))));
  const x = (/** @type {Sample} */ { time }) => Math.round(WIDTH * (1 - (now - time) / span));
  const y = (/** @type {number} */ value) => Number((HEIGHT * (1 - value / top)).toFixed(1));

  const lines = (/** @type {number} */ index) => {
    /** Unbroken stretches. @type {number[][][]} */
    const runs = [];
    samples.forEach((sample, at) => {
      const [value, before] = [sample.values[index], samples[at - 1]];
      if (value === undefined) return;
      if (before?.values[index] === undefined || sample.time - before.time > LONGEST_STEP_MS) runs.push([]);
      runs[runs.length - 1].push([x(sample), y(value)]);
    });
    return [
      index === 0 &&
        h(`path.area.series${index}`, {
          d: runs.map((run) => `M${run[0][0]},${HEIGHT}L${run.join(" ")}V${HEIGHT}z`).join(""),
        }),
      h(`path.series${index}`, { d: runs.map((run) => `M${run[0]}L${run.join(" ")}`).join("") }),
    ];
  };

  const draw = () => {
    const distance = (/** @type {Sample} */ sample) => Math.abs(x(sample) - (history.pointedAt ?? 1) * WIDTH);
    const shown = samples.reduce((best, sample) => (distance(sample) <= distance(best) ? sample : best));
    const isPointedAt = history.pointedAt !== undefined;
    const names = Object.keys(series);
    const legend = names.map((name, index) =>
      h(`div.series${index}`, {}, h("dt", {}, name), h("dd", {}, format(shown.values[index]))),
    );
    const plot = h(
      "svg",
      {
        viewBox: `0 0 ${WIDTH} ${HEIGHT}`,
        preserveAspectRatio: "none",
        role: "img",
        "aria-label": `${title} over ${duration(span)}`,
      },
      [0, HEIGHT / 2, HEIGHT].map((at) => h("line", { x1: 0, x2: WIDTH, y1: at, y2: at })),
      names.map((_, index) => lines(index)).reverse(),
      shown.values
        .map((value, index) => value !== undefined && h(`path.dot.series${index}`, { d: `M${x(shown)},${y(value)}h0` }))
        .reverse(),
      isPointedAt && h("line.cursor", { x1: x(shown), x2: x(shown), y1: 0, y2: HEIGHT }),
    );
    const labels = (/** @type {string} */ axis, /** @type {string[]} */ ...texts) =>
      h(
        `div.${axis}`,
        { "aria-hidden": "true" },
        texts.map((text) => h("span", {}, text)),
      );
    return [
      h("dl.legend", {}, legend),
      labels("y", axisFormat(top), axisFormat(top / 2), "0"),
      plot,
      labels("x", `${duration(span)} ago`, isPointedAt ? moment(shown.time).slice(11) : "now"),
    ];
  };

  const point = (/** @type {PointerEvent} */ event) => {
    const figure = /** @type {Element} */ (event.currentTarget);
    const { left = 0, width = 1 } = figure.querySelector("svg")?.getBoundingClientRect() ?? {};
    history.pointedAt = event.type === "pointermove" ? (event.clientX - left) / width : undefined;
    patch(figure, draw());
  };
  return card(title, h("figure.chart", { onpointermove: point, onpointerleave: point }, draw()));
}

/** @param {Item} owner @param {Record<string, string>} counters Their names in `message_stats`, by label. */
export function rateChart(owner, counters) {
  const series = Object.entries(counters).map(([label, name]) => [
    label,
    owner.message_stats?.[`${name}_details`]?.rate ?? 0,
  ]);
  return chart("Message rates", Object.fromEntries(series), rate);
}

export const FLOW = { Publish: "publish", Deliver: "deliver_get", Ack: "ack", Redeliver: "redeliver" };

/** @param {Item} totals */
export const depthChart = (totals) =>
  chart("Queued messages", { Ready: totals.messages_ready, Unacked: totals.messages_unacknowledged }, count);

/** @type {number[] | undefined} */
let earlierCounts;

/** Of the confirms since the last call. @param {{bounds_us: number[], counts: number[]}} histogram */
export function latencyChart({ bounds_us: bounds, counts }) {
  const fresh = counts.map((now, index) => now - (earlierCounts?.[index] ?? now));
  earlierCounts = counts;
  const [p50, p95, p99] = [0.5, 0.95, 0.99].map((share) => percentile(bounds, fresh, share));
  return chart("Confirm latency", { Median: p50, "95 %": p95, "99 %": p99 }, micros, micros);
}

/** Interpolates within a bucket. The last has no end, and counts as its start.
 * @param {number[]} bounds @param {number[]} counts @param {number} share */
export function percentile(bounds, counts, share) {
  // Counts fall when a node restarts.
  if (counts.some((each) => each < 0)) return undefined;
  let rank = share * counts.reduce((sum, each) => sum + each, 0);
  for (const [index, inBucket] of counts.entries()) {
    const start = bounds[index - 1] ?? 0;
    if (inBucket && rank <= inBucket) return start + ((bounds[index] ?? start) - start) * (rank / inBucket);
    rank -= inBucket;
  }
  return undefined;
}
