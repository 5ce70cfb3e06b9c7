// Not a module, so that it runs before the first paint and the other theme never flashes.
try {
  const theme = localStorage.getItem("spanbook-theme");
  if (theme) document.documentElement.dataset.theme = theme;
} catch {
  // Storage is blocked, so the system's theme stands.
}
