// The page's drawings. Users' text only ever enters the page as text nodes.
"use strict";

const SVG_TAGS = new Set(["svg", "path", "rect", "circle", "line", "text", "title"]);

function make(tag, attributes = {}, children = []) {
  const made = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== null) made.setAttribute(name, value);
  }
  for (const child of [children].flat()) made.append(child);
  return made;
}

const largest = (numbers) => numbers.reduce((a, b) => Math.max(a, b), -Infinity);
const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
const figure = (number) => (number === null ? "" : String(Number(number.toPrecision(3))));

function scaled(number, units) {
  let step = 0;
  for (; Math.abs(number) >= 999.5 && step < units.length - 1; step++) number /= 1000;
  return `${figure(number)} ${units[step]}`;
}
const bytes = (count) => scaled(count, ["B", "kB", "MB", "GB", "TB"]);
const duration = (us) => scaled(us, ["\u00b5s", "ms", "s"]);

const KINDS = { product: /^contract/, attention: /^attention/, reduction: /^(reduce|scan)/, other: /./ };
const kindOf = (kernel) =>
  kernel.hasFailed ? "failed" : Object.keys(KINDS).find((kind) => KINDS[kind].test(kernel.kernel));
const timeOf = (kernel) => kernel.measured_us ?? kernel.estimated_us;

function mark(tag, kernel, attributes, hint) {
  const common = { class: `mark ${kindOf(kernel)}`, "data-item": kernel.item };
  const title = make("title", {}, `#${kernel.item} ${kernel.kernel}: ${hint}`);
  return make(tag, { ...common, ...attributes }, title);
}

const label = (x, y, anchor, words) => make("text", { x, y, "text-anchor": anchor }, words);
const gridLine = (x1, y1, x2, y2) => make("line", { class: "grid", x1, y1, x2, y2 });
const chart = (width, height, parts) => make("svg", { viewBox: `0 0 ${width} ${height}` }, parts);

// Round numbers from 0 up to `most`.
function ticks(most) {
  if (!(most > 0)) return [0];
  const power = 10 ** Math.floor(Math.log10(most / 2));
  const step = [1, 2, 5].map((factor) => factor * power).find((each) => most / each <= 7);
  return Array.from({ length: Math.floor(most / step) + 1 }, (_, n) => n * step);
}

// One box a row, in the order of the run. An edge bows out further the more rows it passes.
function drawGraph(kernels) {
  const [LINE, GAP, LEFT, MOST_NAMES] = [15, 10, 48, 5];
  const places = new Map();
  const [boxes, edges] = [[], []];
  let top = 2;
  kernels.forEach((kernel, row) => {
    const names = kernel.operations.slice(0, MOST_NAMES);
    const more = kernel.operations.length - names.length;
    if (more > 0) names.push(`and ${more} more`);
    const height = LINE * (names.length + 1) + 10;
    const attributes = {
      class: `box ${kindOf(kernel)}`,
      "data-item": kernel.item,
      style: `top:${top}px;height:${height}px`,
    };
    const heading = make("b", {}, `#${kernel.item} ${kernel.kernel}`);
    boxes.push(make("button", attributes, [heading, ...names.map((name) => make("span", {}, name))]));
    for (const from of kernel.needs.map((item) => places.get(item)).filter(Boolean)) {
      const bow = Math.max(-10, LEFT - 14 * Math.log2(row - from.row + 1));
      edges.push(
        from.row === row - 1
          ? `M170 ${from.bottom}V${top}m-3 -4l3 4l3 -4`
          : `M${LEFT} ${from.bottom - 8}C${bow} ${from.bottom} ${bow} ${top} ${LEFT} ${top + 10}`,
      );
    }
    places.set(kernel.item, { row, bottom: top + height });
    top += height + GAP;
  });
  const paths = edges.map((d) => make("path", { d }));
  return [make("svg", { width: 200, height: top }, paths), ...boxes];
}

function drawTimeline(kernels, width) {
  const [LEFT, TRACK] = [62, 30];
  const keys = ["measured_us", "estimated_us"].filter((key) => kernels[0][key] !== null);
  const total = largest(keys.map((key) => sum(kernels.map((kernel) => kernel[key]))));
  const x = (us) => LEFT + (us / total) * (width - LEFT - 20);
  const bottom = TRACK * keys.length;
  const parts = ticks(total).flatMap((us) => [
    gridLine(x(us), 0, x(us), bottom),
    label(x(us), bottom + 11, "middle", duration(us)),
  ]);
  keys.forEach((key, track) => {
    const y = TRACK * track;
    parts.push(label(0, y + 16, "start", key.split("_")[0]));
    let start = 0;
    for (const kernel of kernels) {
      const place = { x: x(start), y, width: x(kernel[key]) - LEFT, height: TRACK - 5 };
      if (place.width < 2) place.style = "stroke:none";
      parts.push(mark("rect", kernel, place, duration(kernel[key])));
      start += kernel[key];
    }
  });
  const legend = Object.keys(KINDS).map((kind) => make("span", { class: kind }, kind));
  return [chart(width, bottom + 16, parts), make("p", { class: "legend" }, legend)];
}

// Both axes are logarithmic. A dot's area is its kernel's share of the time.
function drawRoofline(report, kernels, width) {
  const [LEFT, TOP, HEIGHT] = [40, 16, 190];
  const peak = largest(kernels.map((kernel) => kernel.peak_gflops));
  const bandwidth = report.peak_gbytes_per_second;
  const points = kernels
    .filter((kernel) => kernel.flops > 0 && timeOf(kernel) > 0)
    .map((kernel) => ({
      kernel,
      across: Math.log10(kernel.flops / (kernel.bytes_read + kernel.bytes_written)),
      up: Math.log10(kernel.flops / timeOf(kernel) / 1e3),
    }));
  const [ridge, roof] = [Math.log10(peak / bandwidth), Math.log10(peak)];
  const span = (values) => [-Math.ceil(largest(values.map((each) => -each))), largest(values) + 0.25];
  const [left, right] = span([ridge - 1, ridge + 0.5, ...points.map((point) => point.across)]);
  const [low, high] = span([roof - ridge + left, roof, ...points.map((point) => point.up)]);
  const x = (power) => LEFT + ((power - left) / (right - left)) * (width - LEFT - 8);
  const y = (power) => HEIGHT - ((power - low) / (high - low)) * (HEIGHT - TOP);
  const parts = [label(0, 9, "start", "GFLOP/s"), label(width, HEIGHT + 24, "end", "FLOP a byte")];
  const decade = (power) => (Math.abs(power) > 4 ? `1e${power}` : figure(10 ** power));
  for (let power = left; power <= right; power++) {
    parts.push(gridLine(x(power), TOP, x(power), HEIGHT));
    parts.push(label(x(power), HEIGHT + 12, "middle", decade(power)));
  }
  for (let power = low; power <= high; power++) {
    parts.push(gridLine(LEFT, y(power), width - 8, y(power)));
    parts.push(label(LEFT - 4, y(power) + 3, "end", decade(power)));
  }
  const d = `M${LEFT} ${y(roof - ridge + left)}L${x(ridge)} ${y(roof)}H${x(right)}`;
  parts.push(make("path", { class: "roof", d }));
  parts.push(label(width, 9, "end", `roof: ${figure(peak)} GFLOP/s, ${figure(bandwidth)} GB/s`));
  const total = sum(kernels.map(timeOf));
  for (const { kernel, across, up } of points) {
    const place = { cx: x(across), cy: y(up), r: 2 + 12 * Math.sqrt(timeOf(kernel) / total) };
    parts.push(mark("circle", kernel, place, `${figure(10 ** up)} GFLOP/s`));
  }
  return [chart(width, HEIGHT + 26, parts)];
}

// A buffer is a rectangle: its lifetime across, and its place in the arena up.
function drawMemory(report, byItem, width) {
  const [LEFT, TOP, HEIGHT] = [48, 16, 190];
  if (report.buffers.length === 0) return [make("p", {}, "No value needs the arena.")];
  const items = largest(report.buffers.map((buffer) => buffer.last_item)) + 1;
  const x = (item) => LEFT + (item / items) * (width - LEFT - 8);
  const y = (offset) => HEIGHT - (offset / report.arena_bytes) * (HEIGHT - TOP);
  const parts = [label(0, 9, "start", "arena"), label(width, HEIGHT + 24, "end", "kernel")];
  for (const offset of ticks(report.arena_bytes)) {
    parts.push(gridLine(LEFT, y(offset), width - 8, y(offset)));
    parts.push(label(LEFT - 4, y(offset) + 3, "end", bytes(offset)));
  }
  for (const item of ticks(items).filter(Number.isInteger)) {
    parts.push(label(x(item), HEIGHT + 12, "middle", String(item)));
  }
  for (const buffer of report.buffers) {
    const writer = byItem.get(buffer.first_item) ?? { item: buffer.first_item, kernel: "upload" };
    const place = {
      x: x(buffer.first_item),
      y: y(buffer.offset + buffer.bytes),
      width: x(buffer.last_item + 1) - x(buffer.first_item),
      height: HEIGHT - y(buffer.bytes),
    };
    if (place.width < 2) place.style = "stroke:none";
    parts.push(mark("rect", writer, place, `${bytes(buffer.bytes)} until #${buffer.last_item}`));
  }
  return [chart(width, HEIGHT + 26, parts)];
}
