// Fills the page from the report's JSON, and shows whichever kernel is clicked.
const byId = (id) => document.getElementById(id);
const report = JSON.parse(byId("report").textContent);
const { kernels = [], checks = [], fusions = [], code = [] } = report;
const byItem = new Map(kernels.map((kernel) => [kernel.item, kernel]));
const codeByName = new Map(code.map((each) => [each.kernel, each]));
const failures = checks.filter((check) => check.verdict !== "ok");
for (const check of failures) Object.assign(byItem.get(check.item) ?? {}, { hasFailed: true });

function fill(id, children) {
  byId(id).replaceChildren();
  for (const child of children) byId(id).append(child);
}

const percent = (share) => (share === null ? "" : `${Math.round(100 * share)}%`);
const small = (number) => (number === null ? "" : number.toExponential(1));
const note = (words, kind = null) => make("p", { class: kind }, words);

function definitions(rows) {
  const given = rows.filter(([, value]) => value);
  return given.map(([name, value, kind = null]) =>
    make("div", {}, [make("dt", {}, name), make("dd", { class: kind }, value)]),
  );
}

// `columns` maps each title to a function of a row. Long tables grow as they are scrolled.
function table(rows, itemOf, columns) {
  const BATCH = 200;
  const cells = (tag, texts) => texts.map((words) => make(tag, {}, String(words ?? "")));
  const body = make("tbody");
  const grow = () => {
    for (const row of rows.slice(body.rows.length, body.rows.length + BATCH)) {
      const kind = failures.length && row.verdict && row.verdict !== "ok" ? "failed" : null;
      const texts = Object.values(columns).map((show) => show(row));
      body.append(make("tr", { "data-item": itemOf(row), class: kind }, cells("td", texts)));
    }
  };
  const head = make("thead", {}, make("tr", {}, cells("th", Object.keys(columns))));
  const frame = make("div", { class: "rows" }, make("table", {}, [head, body]));
  frame.onscroll = () => frame.scrollHeight - frame.scrollTop < 4 * frame.clientHeight && grow();
  grow();
  return frame;
}

function showHeader() {
  document.title = `${report.model} - Tenter`;
  byId("title").textContent = report.model;
  const processors = `${report.processors} processor${report.processors === 1 ? "" : "s"}`;
  const machine = `${report.architecture}, ${processors}, ${report.precision}`;
  byId("subtitle").textContent = [...report.inputs.slice(0, 4), machine].join("  \u00b7  ");
  const time = (ms) => ms && duration(1e3 * ms);
  const verdict = failures.length ? [`${failures.length} failed`, "bad"] : ["all pass", "good"];
  const rows = [
    ["kernels", String(kernels.length)],
    ["measured", time(report.measured_ms)],
    ["estimated", time(report.estimated_ms)],
    ["critical path", time(report.critical_path_ms)],
    ["arena", report.arena_bytes && bytes(report.arena_bytes)],
    ["most ever live", report.peak_live_bytes && bytes(report.peak_live_bytes)],
    checks.length ? [`${checks.length} checks`, ...verdict] : [],
  ];
  fill("facts", definitions(rows));
}

function showCharts() {
  if (kernels.length === 0) return;
  const width = (id) => Math.max(byId(id).clientWidth, 200);
  fill("timeline", drawTimeline(kernels, width("timeline")));
  fill("roofline", drawRoofline(report, kernels, width("roofline")));
  fill("memory", drawMemory(report, byItem, width("memory")));
}

function verification() {
  if (checks.length === 0) return [note("Nothing was verified.")];
  const summary = failures.length
    ? note(`The first failure is at ${report.first_failure}.`, "bad")
    : note("Every value agrees with the oracle.", "good");
  const rows = [...failures, ...checks.filter((check) => check.verdict === "ok")];
  const columns = {
    verdict: (row) => row.verdict,
    kernel: (row) => (row.item === null ? "alone" : `#${row.item}`),
    node: (row) => row.node,
    type: (row) => row.error ?? row.type,
    correlation: (row) => row.pcc?.toFixed(6),
    "abs. error": (row) => small(row.max_abs_error),
    "rel. error": (row) => small(row.max_rel_error),
    drift: (row) => small(row.drift),
    "NaN, inf": (row) => row.nan_mismatches + row.inf_mismatches,
  };
  return [summary, table(rows, (row) => row.item, columns)];
}

function showTables() {
  fill("verification", verification());
  const slowest = [...kernels].sort((a, b) => timeOf(b) - timeOf(a));
  const kernelColumns = {
    kernel: (row) => `#${row.item} ${row.kernel}`,
    measured: (row) => row.measured_us && duration(row.measured_us),
    estimated: (row) => duration(row.estimated_us),
    "GFLOP/s": (row) => figure(row.gflops),
    "GB/s": (row) => figure(row.gbytes_per_second),
    "of the roofline": (row) => percent(row.roofline_share),
  };
  fill("kernels", [table(slowest, (row) => row.item, kernelColumns)]);
  const fusionColumns = {
    decision: (row) => row.decision,
    worth: (row) => duration(row.benefit_us),
    traffic: (row) => bytes(row.bytes_saved),
    producer: (row) => row.producer,
    consumer: (row) => row.consumer,
    reason: (row) => row.reason,
  };
  fill("fusions", [table(fusions, (row) => row.to_item, fusionColumns)]);
}

// ---- The chosen kernel

const VIEWS = {
  Operations: (kernel) => kernel.operations.join("\n"),
  "Graph IR": (kernel) => codeByName.get(kernel.kernel)?.graph,
  "Lowered IR": (kernel) => codeByName.get(kernel.kernel)?.lowered,
  Source: (kernel) => codeByName.get(kernel.kernel)?.source,
};
const chosen = { kernel: null, view: "Source" };

function showListing(view) {
  chosen.view = view;
  for (const tab of byId("tabs").children) tab.classList.toggle("chosen", tab.textContent === view);
  byId("listing").textContent = VIEWS[view](chosen.kernel) ?? "";
}

function choose(kernel) {
  if (!kernel) return;
  chosen.kernel = kernel;
  for (const old of document.querySelectorAll("[data-item].chosen")) old.classList.remove("chosen");
  const marks = document.querySelectorAll(`[data-item="${kernel.item}"]`);
  for (const each of marks) each.classList.add("chosen");
  const [graph, box] = [byId("graph"), marks[0]];
  const isShown = box.offsetTop >= graph.scrollTop &&
    box.offsetTop + box.offsetHeight <= graph.scrollTop + graph.clientHeight;
  if (!isShown) graph.scrollTop = box.offsetTop - graph.clientHeight / 3;
  byId("chosen").textContent = `#${kernel.item} ${kernel.kernel}`;
  const rows = [
    ["measured", kernel.measured_us && duration(kernel.measured_us)],
    ["estimated", duration(kernel.estimated_us)],
    ["of the roofline", percent(kernel.roofline_share)],
    ["arithmetic", scaled(kernel.flops, ["FLOP", "kFLOP", "MFLOP", "GFLOP", "TFLOP"])],
    ["read", bytes(kernel.bytes_read)],
    ["written", bytes(kernel.bytes_written)],
    ["registers", String(kernel.registers)],
    ["shared", bytes(kernel.shared_bytes)],
    ["occupancy", percent(kernel.occupancy)],
  ];
  fill("figures", definitions(rows));
  showListing(chosen.view);
}

function search(words) {
  const matches = (kernel) =>
    [kernel.kernel, ...kernel.operations].some((name) => name.toLowerCase().includes(words));
  const boxes = byId("graph").querySelectorAll(".box");
  kernels.forEach((kernel, row) => boxes[row].classList.toggle("dimmed", !matches(kernel)));
  if (words) choose(kernels.find(matches));
}

showHeader();
showCharts();
showTables();
fill("graph", drawGraph(kernels));
fill("tabs", kernels.length ? Object.keys(VIEWS).map((view) => make("button", {}, view)) : []);
byId("tabs").onclick = ({ target }) => target.matches("button") && showListing(target.textContent);
byId("search").oninput = ({ target }) => search(target.value.toLowerCase());
document.onclick = ({ target }) => choose(byItem.get(Number(target.closest("[data-item]")?.dataset.item)));
window.onresize = () => {
  showCharts();
  choose(chosen.kernel);
};
const longest = largest(kernels.map(timeOf));
choose(kernels.find((kernel) => kernel.hasFailed) ?? kernels.find((kernel) => timeOf(kernel) === longest));
