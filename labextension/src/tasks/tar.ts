/** Files as a tar archive. It refers to them, so none is read before it is sent. */
const BLOCK = 512;
const encoder = new TextEncoder();

function header(type: string, size: number): Uint8Array<ArrayBuffer> {
  const block = new Uint8Array(BLOCK);
  const put = (at: number, text: string) => block.set(encoder.encode(text), at);
  const octal = (value: number, digits: number) => value.toString(8).padStart(digits, '0');
  put(0, 'file');
  put(100, octal(0o644, 7));
  put(124, octal(size, 11));
  put(136, octal(Math.floor(Date.now() / 1000), 11));
  put(148, ' '.repeat(8));
  put(156, type);
  put(257, 'ustar  ');
  const checksum = block.reduce((sum, byte) => sum + byte);
  put(148, `${octal(checksum, 6)}\0`);
  return block;
}

function entry(type: string, content: Blob): BlobPart[] {
  return [header(type, content.size), content, new Uint8Array(-content.size & (BLOCK - 1))];
}

/** Each name is an entry of its own, as GNU tar writes long ones, so any length and script fits. */
export function tar(files: [name: string, content: Blob][]): Blob {
  const entries = files.flatMap(([name, content]) => [
    ...entry('L', new Blob([`${name}\0`])),
    ...entry('0', content),
  ]);
  return new Blob([...entries, new Uint8Array(2 * BLOCK)]);
}
