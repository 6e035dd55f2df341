// Lists what is wrong with the page as it is laid out now. Each entry is the start of the offending element's text.
() => {
  const all = selector => [...document.querySelectorAll(selector)].filter(part => part.checkVisibility());
  const named = parts => parts.map(part => `${part.tagName}: ${part.textContent.trim().slice(0, 60)}`);
  const channels = colour => colour.match(/[\d.]+/g).map(Number);
  const luminance = colour => channels(colour).slice(0, 3)
    .map(value => value / 255).map(value => value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4)
    .reduce((sum, value, index) => sum + value * [0.2126, 0.7152, 0.0722][index], 0);
  const ground = part => {
    const box = part.closest(".graph g")?.querySelector("rect"), colour = getComputedStyle(part).backgroundColor;
    return box ? getComputedStyle(box).fill : channels(colour)[3] === 0 ? ground(part.parentElement) : colour;
  };
  const contrast = part => {  // as WCAG defines it
    const ink = getComputedStyle(part)[part instanceof SVGElement ? "fill" : "color"];
    const [dark, light] = [luminance(ink), luminance(ground(part))].sort((a, b) => a - b);
    return (light + 0.05) / (dark + 0.05);
  };
  const size = part => {
    const drawing = part.closest("svg"), zoom = drawing ? drawing.getScreenCTM().a : 1;
    return parseFloat(getComputedStyle(part).fontSize) * zoom;
  };
  const sticksOut = part => {
    const box = part.getBoundingClientRect(), frame = part.parentElement.closest("section, .answers > div, body");
    const room = frame.getBoundingClientRect();
    return box.width && (box.left < room.left - 1 || box.right > room.right + 1);
  };
  const hasLabel = cell => {
    const heading = cell.closest("table").tHead.rows[0].cells[cell.cellIndex];
    const own = getComputedStyle(cell, "::before").content;
    return heading.checkVisibility() ? heading.textContent : own === JSON.stringify(heading.textContent);
  };
  const texts = all("body *:not(title)").filter(part => [...part.childNodes].some(n => n.nodeType === 3 && n.data.trim()));
  const root = document.documentElement;
  return {
    texts: texts.length,
    isDark: luminance(ground(document.body)) < 0.1,
    outside: named([...all("body *:not(.scroll *)").filter(sticksOut), ...root.scrollWidth > root.clientWidth ? [root] : []]),
    faint: named(texts.filter(part => contrast(part) < 4.5)),
    tiny: named(texts.filter(part => size(part) < 10)),
    unlabelled: named(all("tbody td").filter(cell => !hasLabel(cell))),
    broken: named(all("img").filter(picture => !picture.naturalWidth || !picture.alt)),
    active: named([...document.querySelectorAll("script, [onerror]")]),
  };
}
