// Turns a chart of charts.py into Plotly's traces and layout. `look` has the width and the colours at hand.
"use strict";

// Plotly reads tags and entities in every text, and %{...} in some.
const plain = text => String(text).replace(/[&<>%]/g, letter => `&#${letter.charCodeAt(0)};`);
const exact = value => value.toLocaleString("en", Math.abs(value) < 1 ? { maximumSignificantDigits: 4 } : { maximumFractionDigits: 3 });
const wrapped = text => (String(text).match(/\S.{0,39}(?=\s|$)|\S.{0,39}/gu) ?? []).map(plain).join("<br>");
const tip = (heading, ...lines) => [`<b>${wrapped(heading)}</b>`, ...lines.map(wrapped)].join("<br>");
const DARK_INK = "#1b222b", LETTER = 6.6, MOST_ROWS = 200;

function axis(look, title, more) {
  return { title: { text: plain(title), standoff: 6 }, automargin: true, zeroline: false, gridcolor: look.rule, ...more };
}

function roundAxis(look, last, more) {
  return axis(look, "round", { showgrid: false, ticks: "outside", tickcolor: look.rule, tickformat: ",d", dtick: last < 8 ? 1 : undefined, ...more });
}

// As many of the names as have room, and all of them for a few hundred rows.
function namedAxis(look, side, most, more) {
  const labels = look.width < 480 ? side.short_labels : side.labels, step = Math.ceil(labels.length / most);
  const tickvals = labels.map((_, at) => at).filter(at => at % step === 0);
  const ticktext = tickvals.map(at => side.flagged.includes(at) ? `<span style="color:${look.bad}"><b>${plain(labels[at])}</b></span>` : plain(labels[at]));
  const title = side.title + (step > 1 ? ` (one in ${step} is named)` : "");
  const longest = LETTER * Math.max(...labels.map(label => label.length));
  return { longest, layout: axis(look, longest > 60 && step === 1 ? "" : title, { tickvals, ticktext, showgrid: false, ticks: "", ticklabelstandoff: 4, ...more }) };
}

function rowAxis(look, side, most = MOST_ROWS) {
  const count = side.names.length, each = count > most ? 15 * most / count : count > 24 ? 15 : 24;
  return { ...namedAxis(look, side, most, { range: [count - 0.5, -0.5] }), each, height: count * each };
}

const CHARTS = {
  curves(chart, look) {
    const [panel] = chart.panels, lines = panel.lines.filter(line => !look.hidden.has(line.key.name));
    const bands = lines.map(({ key, x, points }) => ({
      x: [...x, ...x.toReversed()], y: [...points.map(point => point[2]), ...points.map(point => point[3]).reverse()],
      mode: "none", fill: "toself", fillcolor: key.colour + "26", hoverinfo: "skip",
    }));
    const means = lines.map(({ key, x, points, among, finished }) => ({
      x, y: points.map(point => point[1]), mode: x.length <= 25 ? "lines+markers" : "lines", marker: { size: 5 },
      line: { color: key.colour, width: 2, dash: finished ? "solid" : "dash" }, hoverinfo: "text", hoverlabel: { bordercolor: key.colour },
      hovertext: points.map(([round, mean, low, high, count], at) => tip(
        key.name, `${chart.y_label}: ${exact(mean)}`, `after round ${round}` + (chart.x_unit ? `, at ${exact(x[at])} ${chart.x_unit}` : ""),
        ...count > 1 ? [`band ${exact(low)} to ${exact(high)}, over ${count} ${among}`] : [])),
    }));
    const departures = {
      x: panel.departures, y: panel.departures.map(() => 0.02), yaxis: "y2", mode: "markers", hoverinfo: "text",
      marker: { symbol: "triangle-up", size: 9, color: look.bad }, hovertext: panel.departures.map(round => `a departure in round ${round}`),
    };
    const last = Math.max(...panel.lines.map(line => line.x.at(-1)));
    const xaxis = chart.x_unit
      ? axis(look, chart.x_label, chart.log_x ? { type: "log", dtick: 1 } : { rangemode: "tozero", showgrid: false, ticks: "outside", tickcolor: look.rule })
      : roundAxis(look, last, { rangemode: "tozero" });
    return [[...bands, ...means, departures], {
      height: 290, xaxis, yaxis: axis(look, chart.y_label, { range: chart.y_range ?? undefined, rangemode: chart.name === "distance" ? "tozero" : "normal" }),
      yaxis2: { overlaying: "y", range: [0, 1], fixedrange: true, visible: false }, hoverdistance: 40,
    }];
  },

  grid(chart, look) {
    const rows = rowAxis(look, chart.rows), room = look.width - rows.longest - 30, count = chart.columns.names.length;
    const columns = namedAxis(look, chart.columns, Math.max(2, Math.floor(room / 13)), { side: "top" });
    const upright = columns.longest + 4 > room / count, gap = room / count > 8 && rows.each > 8 ? 1.5 : 0;
    const digits = String(Math.round(chart.top)).length;
    return [[{
      type: "heatmap", z: chart.values, zmin: 0, zmax: chart.top, colorscale: chart.scale, xgap: gap, ygap: gap, hoverongaps: false, hoverinfo: "text",
      hovertext: chart.values.map((row, y) => row.map((value, x) => value === null ? "" : tip(
        `${exact(value)} ${chart.unit}`, `${chart.rows.title} ${chart.rows.names[y]}`, `${chart.columns.title} ${chart.columns.names[x]}`))),
      texttemplate: room / count >= 6.5 * digits && count * chart.values.length <= 1000 ? "%{z:.0f}" : "", textfont: { size: 10, color: DARK_INK },
      colorbar: { orientation: "h", y: 0, yanchor: "top", thickness: 8, outlinewidth: 0, ypad: 8, xpad: 0, len: 1, tickangle: 0, ticksuffix: chart.unit.startsWith("%") ? "%" : "", nticks: 6 },
    }], { height: rows.height + 90 + (upright ? columns.longest : 0), xaxis: { ...columns.layout, tickangle: upright ? -90 : 0 }, yaxis: rows.layout }];
  },

  bars(chart, look) {
    const rows = rowAxis(look, chart.rows);
    return [chart.stacks.map(([key, values]) => ({
      type: "bar", orientation: "h", x: values, y: values.map((_, at) => at), marker: { color: key.colour, line: { width: 0 } }, hoverinfo: "text",
      hovertext: values.map((value, at) => tip(chart.rows.names[at], `${key.name}: ${exact(value)} ${chart.unit}`)),
    })), { height: rows.height + 60, barmode: "stack", xaxis: axis(look, chart.unit), yaxis: rows.layout }];
  },

  timeline(chart, look) {
    const { edges, doings } = chart, rows = rowAxis(look, chart.rows, 40), z = chart.cells.map(row => [...row].map(Number));
    const spans = edges.slice(1).map((end, at) => end - edges[at] > 1 ? `rounds ${edges[at]} to ${end - 1}` : `round ${edges[at]}`);
    const peers = chart.rows.names.map(name => tip(`peer ${name}`)), each = Math.max(rows.each, Math.min(34, 280 / z.length));
    const cells = {
      type: "heatmap", z, x: edges.map(edge => edge - 0.5), zmin: -0.5, zmax: doings.length - 0.5, showscale: false, ygap: each > 8 ? 3 : 0, hoverinfo: "text",
      colorscale: doings.flatMap((key, at) => [[at / doings.length, key.colour], [(at + 1) / doings.length, key.colour]]),
      hovertext: z.map((row, y) => row.map((doing, x) => `${peers[y]}<br>${spans[x]}: ${doings[doing].name}`)),
    };
    const marks = chart.marks.map(([key, places]) => {
      const hollow = key.symbol.endsWith("open");
      return {
        x: places.map(place => place[0]), y: places.map(place => place[1]), mode: "markers", hoverinfo: "text", cliponaxis: false,
        marker: { symbol: key.symbol, color: key.colour, size: Math.max(6, Math.min(each - 3, 12)) + 5 * hollow, line: { width: hollow ? 2.5 : 1, color: look.card } },
        hovertext: places.map(([round, y]) => `${peers[y]}<br>round ${round}: ${key.name}`),
      };
    });
    const rounds = edges.at(-1);
    return [[cells, ...marks], { height: each * z.length + 60, hoverdistance: 6, xaxis: roundAxis(look, rounds, { range: [-0.5, rounds + 0.1] }), yaxis: rows.layout }];
  },

  network(chart, look) {
    const { members } = chart, inside = members.every(member => member.label.length <= 3);
    const size = Math.max(5, Math.min(inside ? 28 : 20, 125 / Math.sqrt(members.length)));
    const links = chart.links.map(([key, pairs]) => ({
      x: pairs.flatMap(([a, b]) => [members[a].x, members[b].x, null]), y: pairs.flatMap(([a, b]) => [members[a].y, members[b].y, null]),
      mode: "lines", line: { color: key.colour, dash: key.symbol, width: members.length > 60 ? 0.5 : 1.4 }, hoverinfo: "skip",
    }));
    const states = chart.states.map(([key, places]) => {
      const shown = places.map(at => members[at]);
      return {
        x: shown.map(member => member.x), y: shown.map(member => member.y), mode: "markers+text", marker: { size, color: key.colour }, cliponaxis: false,
        text: shown.map(member => plain(member.label)), textposition: inside ? "middle center" : "bottom center", textfont: { color: inside ? DARK_INK : look.ink },
        hoverinfo: "text", hovertext: shown.map(member => tip(`peer ${member.name}`, member.state)),
      };
    });
    const reach = inside ? 1.15 : 1.4;
    return [[...links, ...states], { height: members.length > 40 ? Math.min(look.width, 560) : 330, xaxis: { visible: false, range: [-reach, reach] }, yaxis: { visible: false, range: [-1.25, 1.15] } }];
  },
};

function figureOf(chart, look) {
  const [data, layout] = CHARTS[chart.kind](chart, look);
  return {
    data,
    layout: {
      width: look.width, margin: { l: 4, r: 10, t: 8, b: 4 }, showlegend: false, hovermode: "closest", paper_bgcolor: "#0000", plot_bgcolor: "#0000",
      font: { family: "system-ui, sans-serif", size: 11, color: look.soft },
      hoverlabel: { bgcolor: look.card, bordercolor: look.soft, align: "left", font: { color: look.ink, size: 12 } },
      dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom", // a finger scrolls the page
      ...layout,
    },
    config: { displayModeBar: false, showTips: false, doubleClick: false, showAxisRangeEntryBoxes: false },
  };
}
