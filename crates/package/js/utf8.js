// UTF-8, also in an AudioWorklet, which has no TextEncoder and no TextDecoder.

const SEQUENCE = /%[cd].%[89ab].|%e.(?:%[89ab].){2}|%f.(?:%[89ab].){3}|%../g;
const LONE_SURROGATE = /\p{Surrogate}/gu;
const encoder = globalThis.TextEncoder && new TextEncoder();
const decoder = globalThis.TextDecoder && new TextDecoder("utf-8", { ignoreBOM: true });

/** @param {string} text */
export function encodeUtf8(text) {
  if (encoder) return encoder.encode(text);
  const units = encodeURIComponent(text.replace(LONE_SURROGATE, "\uFFFD")).match(/%..|./g) ?? [];
  return Uint8Array.from(units, (unit) => (unit[1] ? parseInt(unit.slice(1), 16) : unit.charCodeAt(0)));
}

/** @param {Uint8Array} bytes */
export function decodeUtf8(bytes) {
  // A browser's decoder takes no shared memory.
  if (decoder) return decoder.decode(bytes.slice());
  const escaped = Array.from(bytes, (byte) => `%${byte.toString(16).padStart(2, "0")}`).join("");
  return escaped.replace(SEQUENCE, (sequence) => {
    try {
      return decodeURIComponent(sequence);
    } catch {
      return "\uFFFD";
    }
  });
}
