// Each widget's page says how tall it is.
addEventListener("message", ({ source, data }) => {
  const frame = [...document.querySelectorAll("iframe.live-widget")].find((each) => each.contentWindow === source);
  if (frame && Number.isFinite(data?.sparsewidgetsHeight)) frame.style.height = `${data.sparsewidgetsHeight + 1}px`;
});
