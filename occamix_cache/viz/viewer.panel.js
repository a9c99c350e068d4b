// The sliders, the figures beside them, and the histogram.

function showSlider(slider, value) {
  slider.value = value;
  slider.style.setProperty("--filled", `${(100 * (value - slider.min)) / (slider.max - slider.min || 1)}%`);
}

function showLevel(image) {
  const { q } = levels[state.level];
  showSlider($("level"), state.level);
  $("level").ariaValueText = `q = ${q}`;
  $("q").textContent = q;
  $("found").textContent = image?.counts[state.level] ?? "–";
}

function showPreview(preview) {
  const pasted = preview && preview.pixels[state.level][state.topN - 1] / (model.size[0] * model.size[1]);
  showSlider($("top-n"), state.topN);
  $("top-n-value").textContent = state.topN;
  $("chosen").textContent = preview ? new Set(preview.choices[state.level].slice(0, state.topN)).size : "–";
  $("pasted").textContent = pasted?.toFixed(3) ?? "–";
  $("meter").firstChild.style.width = `${100 * (pasted ?? 0)}%`;
}

function showHistogram(image) {
  const { bars, barWidth, min, median, max } = levels[state.level];
  const tallest = Math.max(...bars);
  $("bars").replaceChildren(
    ...bars.map((count, at) => {
      const range = barWidth > 1 ? `${at * barWidth} to ${(at + 1) * barWidth - 1}` : at;
      const bar = element("div", { title: `Images with ${range}: ${count}` });
      bar.style.height = count ? `max(2px, ${(100 * count) / tallest}%)` : 0;
      bar.classList.toggle("here", at === Math.floor(image?.counts[state.level] / barWidth));
      return bar;
    }),
  );
  $("axis-end").textContent = bars.length * barWidth - 1;
  $("spread").textContent = `Whole cache at this q: ${min} to ${max}, median ${median}.`;
}

listeners.push(() => {
  const image = currentImage();
  showLevel(image);
  if (model) showPreview(image?.preview);
  showHistogram(image);
});
