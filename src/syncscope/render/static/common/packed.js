// Data that is packed into a self-contained page.

export function unpack(id) {
  const packed = document.getElementById(id);
  if (!packed) return null;
  const text = atob(packed.textContent);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}
