/** Sending one file. Unlike fetch, XMLHttpRequest says how much of it has gone. */
import { noAnswer, refusal, settings } from './request';

export interface Sending {
  signal: AbortSignal;
  onProgress: (bytes: number) => void;
}

export function send<T>(
  method: string,
  url: string,
  file: Blob,
  { signal, onProgress }: Sending,
): Promise<T> {
  signal.throwIfAborted();
  const sending = new XMLHttpRequest();
  const abort = () => sending.abort();
  return new Promise<T>((resolve, reject) => {
    sending.open(method, url);
    sending.responseType = 'json';
    sending.setRequestHeader('Content-Type', 'application/octet-stream');
    sending.setRequestHeader('X-XSRFToken', /\b_xsrf=([^;]*)/.exec(document.cookie)?.[1] ?? '');
    if (settings.token) {
      sending.setRequestHeader('Authorization', `token ${settings.token}`);
    }
    sending.upload.onprogress = ({ loaded }) => onProgress(loaded);
    sending.onload = () =>
      sending.status < 300
        ? resolve(sending.response as T)
        : reject(refusal(sending.status, sending.response));
    sending.onerror = () => reject(noAnswer());
    sending.onabort = () => reject(signal.reason as Error);
    signal.addEventListener('abort', abort);
    sending.send(file);
  }).finally(() => signal.removeEventListener('abort', abort));
}
