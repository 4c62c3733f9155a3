// Stored text reaches the page only through `textContent` and `title`, never as markup.

const byId = (id) => document.getElementById(id);
const element = (tag, properties, ...children) => {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
};
const sum = (items, field) => items.reduce((total, item) => total + item[field], 0);

function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(bytes || 1) / 10));
  return `${+(bytes / 1024 ** power).toFixed(1)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

async function request(path, body) {
  const post = { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) };
  const reply = await (await fetch(location.origin + path, body && post)).json();
  if (reply.error) throw new Error(reply.error.message);
  return reply;
}

/** Shows in a note what `work` returns, or why it failed. */
async function report(id, work) {
  const note = await work().then(
    (textContent) => ({ textContent, className: "" }),
    (error) => ({ textContent: error.message, className: "error" }),
  );
  Object.assign(byId(id), note);
}

function fill(id, header, rows) {
  const line = (tag, cells) => element("tr", {}, ...cells.map((textContent) => element(tag, { textContent })));
  byId(id).replaceChildren(...(rows.length ? [line("th", header)] : []), ...rows.map((row) => line("td", row)));
}

/** Returns whether the choices have changed. */
function offer(id, choices, label = (choice) => choice) {
  const { value: chosen, options } = byId(id);
  if (JSON.stringify([...options].map((option) => option.value)) === JSON.stringify(choices)) return false;
  byId(id).replaceChildren(...choices.map((value) => new Option(label(value), value, false, value === chosen)));
  return true;
}

// The cluster

const shortName = (name) => name.split("/").filter((_, index) => index % 2).join(" / ");

async function showCluster() {
  const { master, servers, tablets } = await request("/console/status");
  fill("servers", ["Address", "Tablets", "Size", "Rows a second"], servers.map((server) => {
    const own = tablets.filter((tablet) => tablet.server === server);
    return [server + (server === master ? " (master)" : ""), own.length, size(sum(own, "bytes")), sum(own, "load")];
  }));
  const busiest = tablets.reduce((most, tablet) => Math.max(most, tablet.load), 1);
  const block = ({ start, end, server, bytes, load }) => {
    const title = `[${start} .. ${end})\n${server ?? "unassigned"}, ${size(bytes)}, ${load} rows a second`;
    const background = server ? `hsl(${215 + 137 * servers.indexOf(server)} 55% 60%)` : "gray";
    const span = element("span", { title });
    Object.assign(span.style, { background, flexGrow: bytes + 1, borderBottomWidth: `${Math.ceil(8 * load / busiest)}px` });
    return span;
  };
  const tables = Map.groupBy(tablets.filter(({ table }) => table.startsWith("projects/")), ({ table }) => table);
  byId("tablets").replaceChildren(...[...tables].flatMap(([name, own]) => [
    element("div", {}, shortName(name), element("small", { textContent: `  ${size(sum(own, "bytes"))} in ${own.length}` })),
    element("div", { className: "strip" }, ...own.map(block)),
  ]));
  const named = (part) => [...tables.keys()].filter((name) => name.split("/")[2] === part);
  if (offer("table", named("instances"), shortName)) showRows([]);
  if (offer("database", named("databases"), shortName)) showKinds();
  return `servers: ${servers.length}, tablets: ${tablets.length}, ${size(sum(tablets, "bytes"))}`;
}

const rates = [];
let lastSample;

async function showRequests() {
  const counts = new Map();
  const text = await (await fetch(`${location.origin}/metrics`)).text();
  for (const [, bound, count] of text.matchAll(/^tabella_request_seconds_bucket\{.*le="(.*?)".*\} (\d+)$/gm)) {
    counts.set(bound, (counts.get(bound) ?? 0) + Number(count));
  }
  const [earlier, time] = [lastSample, performance.now()];
  lastSample = { counts, time };
  if (!earlier) return;
  const recent = [...counts].map(([bound, count]) => [parseFloat(bound), count - (earlier.counts.get(bound) ?? 0)]);
  const total = Math.max(0, recent.at(-1)?.[1] ?? 0);
  const quantile = (share) => {
    const bound = recent.find(([, count]) => count >= share * total)?.[0];
    return total && bound ? `≤ ${+(bound * 1000).toPrecision(2)} ms` : "–";
  };
  rates.push(1000 * total / (time - earlier.time));
  rates.splice(0, rates.length - 120);
  byId("rate").textContent = Math.round(rates.at(-1)).toLocaleString();
  byId("median").textContent = quantile(0.5);
  byId("tail").textContent = quantile(0.99);
  const top = Math.max(1, ...rates);
  byId("chart").setAttribute("points", rates.map((rate, index) => `${120 - rates.length + index},${39 - 37 * rate / top}`).join(" "));
}

// Rows

function showRows(from) {
  return report("rows-note", async () => {
    fill("rows", [], []);
    const { rows, next } = await request("/console/rows", [byId("table").value, byId("prefix").value, from]);
    const time = (micros) => (micros > 1e14 && micros < 2e17 ? new Date(micros / 1000).toISOString() : micros);
    fill("rows", ["Key", "Column", "Timestamp", "Value"], rows.flatMap(({ key, cells }) =>
      cells.map(([column, micros, value], index) => [index ? "" : key, column, time(micros), value])));
    Object.assign(byId("more-rows"), { hidden: !next, onclick: () => showRows(next) });
    return `rows: ${rows.length}, with every version, up to 200 cells each`;
  });
}

// Entities

function runGql(queryString) {
  const [, project, , database] = byId("database").value.split("/");
  const isAggregate = /^\s*(AGGREGATE\b|SELECT\s+(COUNT|COUNT_UP_TO|SUM|AVG)\s*\()/i.test(queryString);
  return request(`/v1/projects/${project}:${isAggregate ? "runAggregationQuery" : "runQuery"}`, {
    databaseId: database === "(default)" ? "" : database,
    partitionId: { namespaceId: byId("namespace").value },
    gqlQuery: { queryString, allowLiterals: true },
    explainOptions: { analyze: true },
  });
}

const showKey = (key) => key?.path.map(({ kind, id, name }) => `${kind}:${id ?? name}`).join(" / ") ?? "";

function showValue(value) {
  const [type, content] = Object.entries(value).find(([name]) => name.endsWith("Value"));
  if (type === "keyValue") return showKey(content);
  if (type === "geoPointValue") return `${content.latitude ?? 0}, ${content.longitude ?? 0}`;
  if (type === "arrayValue") return `[${(content.values ?? []).map(showValue).join(", ")}]`;
  if (type !== "entityValue") return String(content).slice(0, 1000);
  return `{${Object.entries(content.properties ?? {}).map(([name, inner]) => `${name}: ${showValue(inner)}`).join(", ")}}`;
}

function showKinds() {
  return report("entities-note", async () => {
    const { batch } = await runGql("SELECT __key__ FROM __kind__");
    offer("kind", (batch.entityResults ?? []).map(({ entity }) => entity.key.path[0].name));
    return byId("kind").value ? browseKind() : "This namespace has no entities.";
  });
}

function browseKind() {
  byId("gql").value = `SELECT * FROM \`${byId("kind").value.replace(/[`\\]/g, "\\$&")}\` LIMIT 50`;
  return runQuery();
}

async function runQuery() {
  fill("entities", [], []);
  const { batch, explainMetrics } = await runGql(byId("gql").value);
  const results = batch.aggregationResults?.map((result) => ({ properties: result.aggregateProperties }))
    ?? (batch.entityResults ?? []).map(({ entity }) => entity);
  const entities = results.map(({ key, properties }) => [showKey(key), new Map(Object.entries(properties ?? {}))]);
  const names = [...new Set(entities.flatMap(([, properties]) => [...properties.keys()]))].sort();
  fill("entities", ["Key", ...names], entities.map(([key, properties]) =>
    [key, ...names.map((name) => (properties.has(name) ? showValue(properties.get(name)) : ""))]));
  const plan = (explainMetrics.planSummary.indexesUsed ?? []).map((step) => `Plan: ${step.method} ${step.properties}`);
  const read = explainMetrics.executionStats.debugStats;
  const more = batch.moreResults === "NOT_FINISHED" ? " (the first batch)" : "";
  return [...plan, `results: ${results.length}${more}, index rows read: ${read.index_entries_scanned}`].join("\n");
}

const onSubmit = (id, action) => byId(id).addEventListener("submit", (event) => (event.preventDefault(), action()));
onSubmit("scan", () => showRows([]));
onSubmit("query", () => report("entities-note", runQuery));
byId("table").onchange = () => showRows([]);
byId("database").onchange = byId("namespace").onchange = showKinds;
byId("kind").onchange = () => report("entities-note", browseKind);

async function refresh() {
  await report("summary", () => showRequests().then(showCluster));
  setTimeout(refresh, 1000);
}
refresh();
