import { h } from "./dom.js";

/** Strokes on a grid of 20. */
const STROKES = {
  overview: "M2 10h3.5L8 4l4 12 2.5-6H18",
  connections: "M7 2v4M13 2v4M5 6h10v3a5 5 0 0 1-10 0zM10 14v4",
  channels: "M3 7h14l-3-3M17 13H3l3 3",
  exchanges: "M2 10h15M6 10c4 0 3-6 7-6h4M6 10c4 0 3 6 7 6h4",
  queues: "M2 5h16v10H2zM10 5v10M14 5v10",
  cluster: "M8 2h4v4H8zM2 13h4v4H2zM14 13h4v4h-4zM8.5 6 5 13M11.5 6 15 13M6 15h8",
  standby: "M2 3h10v9H2zM8 15v2h10V8h-3",
  users: "M10 3a3 3 0 1 0 0 6 3 3 0 0 0 0-6zM4 17c0-6.5 12-6.5 12 0",
  vhosts: "m10 2 7 4v8l-7 4-7-4V6zM3 6l7 4 7-4M10 10v8",
  policies: "m10 2 6.5 2.5V10c0 4-3 6.5-6.5 8-3.5-1.5-6.5-4-6.5-8V4.5zM7.5 10l2 2 3-4",
  shovels: "M2 5h4v10H2zM14 5h4v10h-4zM7.5 10h5l-2-2M12.5 10l-2 2",
  federation: "M10 2a8 8 0 1 0 0 16 8 8 0 0 0 0-16zM2 10h16M10 2c-4.5 4-4.5 12 0 16M10 2c4.5 4 4.5 12 0 16",
  limits: "M4 16a8 8 0 1 1 12 0zM10 12l3-5",
  parameters: "M3 6h14M3 14h14M7 3.5v5M13 11.5v5",
  definitions: "M4 2h8l4 4v12H4zM7 10h6M7 14h6",
  leave: "M8 3H3v14h5M8 10h9l-3-3M17 10l-3 3",
  warning: "m10 3 8 14H2zM10 8.5v3.5M10 14.5v.1",
};

/** @typedef {keyof typeof STROKES} Icon */

/** @param {Icon} name */
export const icon = (name) =>
  h("svg.icon", { viewBox: "0 0 20 20", "aria-hidden": "true" }, h("path", { d: STROKES[name] }));
