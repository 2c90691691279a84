// Draws the flame graphs with d3-flame-graph. Names come from a guest, so they are only ever set as text.
for (const figure of document.querySelectorAll("figure.flame")) {
  const graph = JSON.parse(figure.querySelector("script").textContent);
  const form = figure.querySelector("form");
  const { kind, side, search, unzoom } = form.elements;
  const place = figure.querySelector("div");
  const details = figure.querySelector("output");
  let chart, found = "";

  for (const name of Object.keys(graph.trees)) kind.add(new Option(name, name, false, name === graph.kind));
  graph.sides.forEach((name, at) => side.add(new Option(`Widths of ${name}`, at, false, at === graph.side)));

  const duration = (us) => (us >= 1e6 ? `${(us / 1e6).toPrecision(3)} s` : `${+(us / 1e3).toPrecision(3)} ms`);

  function draw() {
    const root = graph.trees[kind.value];
    const widths = (node) => ({ ...node, value: node.times[side.value], children: node.children.map(widths) });
    const colour = (node) => {
      if (node.highlight) return "var(--found)";
      const [before, after] = node.data.times;
      // A frame is strongly coloured if it has changed much, both for its own size and for the whole.
      const own = Math.abs(after - before) / Math.max(before, after, 1);
      const whole = Math.abs(after - before) / Math.max(...root.times);
      const strength = Math.round(100 * Math.min(1, 1.3 * own) * Math.min(1, Math.sqrt(whole / 0.1)));
      return `color-mix(in srgb, var(${after > before ? "--more" : "--less"}) ${strength}%, var(--same))`;
    };
    const label = (node) => {
      const [before, after] = node.data.times.map((time, at) => `${duration(time)} with ${graph.sides[at]}`);
      return `${node.data.name}: ${before}, ${after}`;
    };
    place.replaceChildren();
    chart = flamegraph.default()
      .width(place.clientWidth)
      .inverted(true)
      .sort(true)
      .minFrameSize(0.5)
      .transitionDuration(0)
      .resetHeightOnZoom(true)
      .setColorMapper(colour)
      .setLabelHandler(label)
      .setDetailsHandler((text) => { details.textContent = text || found; })
      .setSearchMatch((node, term) => term !== "" && node.data.name.includes(term))
      .setSearchHandler((frames, sum, total) => {
        found = search.value && `Matching frames: ${frames.length}, with ${(100 * sum / total).toFixed(1)}% of the time.`;
        details.textContent = found;
      });
    d3.select(place).datum(widths(root)).call(chart);
    chart.search(search.value);
  }

  kind.addEventListener("change", draw);
  side.addEventListener("change", draw);
  addEventListener("resize", () => chart.width() === place.clientWidth || draw());
  search.addEventListener("input", () => chart.search(search.value));
  unzoom.addEventListener("click", () => chart.resetZoom());
  form.addEventListener("submit", (event) => event.preventDefault());
  draw();
}
