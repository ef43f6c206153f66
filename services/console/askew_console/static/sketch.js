// A still picture of a plotly figure of lines, dots and areas over time, to look at until plotly has loaded.
"use strict";

function sketch({plot, traces, layout: {margin, font, xaxis, yaxis}}) {
  const {clientWidth: width, clientHeight: height} = plot;
  const canvas = Object.assign(document.createElement("canvas"), {width: width * devicePixelRatio, height: height * devicePixelRatio});
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);

  const [left, right, top, bottom] = [margin.l, width - margin.r, margin.t, height - margin.b];
  const timeOf = (clock) => Date.parse(`${clock.replace(" ", "T")}Z`);
  const [[first, last], [low, high]] = [xaxis.range.map(timeOf), yaxis.range];
  const across = (clock) => left + (right - left) * (timeOf(clock) - first) / (last - first);
  const down = (value) => bottom - (bottom - top) * (value - low) / (high - low);

  function label(text, x, y, textAlign) {
    Object.assign(pen, {textAlign, textBaseline: "middle", fillStyle: font.color, font: `${yaxis.tickfont.size}px ${font.family}`});
    pen.fillText(text, x, y);
  }
  const rough = (high - low) / yaxis.nticks;
  const step = [2, 5, 10].map((one) => one * 10 ** Math.floor(Math.log10(rough))).find((one) => one > rough);
  const ticks = Array.from({length: yaxis.nticks}, (_, place) => (Math.ceil(low / step) + place) * step);
  const numbers = new Intl.NumberFormat("en", {notation: step >= 1000 ? "compact" : "standard", maximumSignificantDigits: 10});
  for (const tick of ticks.filter((one) => one <= high)) {
    label(numbers.format(tick), left - 6, down(tick), "right");
    pen.fillStyle = yaxis.gridcolor;
    pen.fillRect(left, Math.floor(down(tick)), right - left, 1);
  }
  label(xaxis.range[0].slice(0, 16), left, bottom + 14, "left");
  label(xaxis.range[1].slice(0, 16), right, bottom + 14, "right");

  pen.rect(left, top, right - left, bottom - top);
  pen.clip();
  for (const {x, y, own, mode, fill, line, marker} of traces) {
    const path = new Path2D();
    for (const [place, value] of y.entries()) {
      if (value === null || x[place] === null) continue;
      const point = [across(x[place]), down(value)];
      if (mode === "markers" || !place || y[place - 1] === null || x[place - 1] === null) path.moveTo(...point);
      if (mode === "markers") path.arc(...point, marker.size / 2, 0, 2 * Math.PI);
      else path.lineTo(...point);
    }
    Object.assign(pen, {fillStyle: own, strokeStyle: own, lineWidth: line?.width, lineJoin: "bevel"});
    pen.setLineDash(line?.dash ? [9, 9] : []);
    if (fill || mode === "markers") pen.fill(path);
    else pen.stroke(path);
  }
  return canvas;
}
