// Draw each chart in place of its still picture, which stays if that fails.
for (const script of document.querySelectorAll("script.explorer:not([data-drawn])")) {
  const still = script.previousElementSibling, place = document.createElement("div");
  script.dataset.drawn = "";
  place.className = "chart";
  script.after(place);
  const description = (still.querySelector("img") || still).alt;
  const chart = { ...JSON.parse(script.textContent), width: "container", padding: 12, description };
  vegaEmbed(place, chart, { actions: false, renderer: "svg" }).then(
    () => {
      still.remove();
      // Or after Back, the browser would restore the reader's choices without telling the chart.
      for (const control of place.querySelectorAll("select, input")) control.autocomplete = "off";
    },
    () => place.remove(),
  );
}
