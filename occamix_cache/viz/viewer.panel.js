// The sliders, the figures beside them, and the histogram.

// A slider's positions are the indices of its stops.
function showSlider(slider, stops, value) {
  Object.assign(slider, { max: stops.length - 1, value: nearest(stops, value), disabled: stops.length === 1 });
  slider.ariaValueText = stops[slider.value];
  slider.style.setProperty("--filled", slider.value / (slider.max > 0 ? slider.max : 1));
}

// Where a value lies along a slider, from 0 to 1.
function positionOf(stops, value) {
  const above = stops.findIndex((stop) => stop >= value);
  if (above < 1) return above < 0 ? 1 : 0;
  return (above - (stops[above] - value) / (stops[above] - stops[above - 1])) / (stops.length - 1);
}

function showCount(image) {
  const count = image && (mixerOf[currentMode()] ? currentView(image).count : image.counts[currentLevel()]);
  $("found").textContent = image ? plural(count, "superpixel") : "";
}

function showQ() {
  showSlider($("level"), qStops(), state.q);
  $("q").textContent = currentQ();
  $("training").style.setProperty("--from", positionOf(qStops(), data.qRange[0]));
  $("training").style.setProperty("--to", positionOf(qStops(), data.qRange[1]));
}

function showTopN(image) {
  showSlider($("top-n"), preview.topNs, state.topN);
  $("top-n-value").textContent = currentTopN();
  $("chosen").textContent = image?.preview ? `${currentMix(image, "mix").labels.length} chosen` : "";
}

function describeTarget({ label, preview: { partner } }, pasted) {
  if (!label || !partner.label) return `The partner is ${fileName(partner.key)}.`;
  if (label === partner.label) return `The partner is of the same class, so the target stays ${label} 1.000`;
  return `Target: ${label}\u00a0${pasted.toFixed(3)}, ${partner.label}\u00a0${(1 - pasted).toFixed(3)}`;
}

function showResult(image) {
  const mixer = mixerOf[currentMode()];
  $("result").hidden = !image || !mixer;
  if ($("result").hidden) return;
  const { pasted } = currentMix(image, mixer);
  $("pasted").textContent = pasted.toFixed(3);
  $("partner").textContent = `onto row ${image.preview.partner.row}`;
  $("meter").firstChild.style.width = `${100 * pasted}%`;
  $("target").textContent = describeTarget(image, pasted);
  const topN = mixer === "blob" ? "" : `${preview.attention}, top_n=${currentTopN()}`;
  $("mixer").textContent = { mix: `OcCaMix(${topN})`, shifted: `OcCaMix(${topN}, shift=True)`, blob: "SuperpixelCutMix()" }[mixer];
  $("live").hidden = !currentView(image).live;
}

function showHistogram(image) {
  const { q, bars, barWidth, min, median, max } = levels[currentLevel()];
  const tallest = Math.max(...bars);
  $("bars").replaceChildren(
    ...bars.map((count, at) => {
      const range = barWidth > 1 ? `${at * barWidth} to ${(at + 1) * barWidth - 1}` : at;
      const bar = element("div", { title: `Images with ${range}: ${count}` });
      bar.style.height = count ? `max(2px, ${(100 * count) / tallest}%)` : 0;
      bar.classList.toggle("here", at === Math.floor(image?.counts[currentLevel()] / barWidth));
      return bar;
    }),
  );
  $("axis-end").textContent = bars.length * barWidth - 1;
  $("spread").textContent = `Whole cache${data.qRange ? ` at q = ${q}` : ""}: ${min} to ${max}, median ${median}.`;
}

listeners.push(() => {
  const image = currentImage();
  showCount(image);
  if (data.qRange) showQ();
  if (preview?.topN) showTopN(image);
  if (preview) showResult(image);
  showHistogram(image);
});
