/** The one way to the hub's REST API. */
import { URLExt } from '@jupyterlab/coreutils';
import { ServerConnection } from '@jupyterlab/services';
import { Signal } from '@lumino/signaling';
import { trans } from '../text';

/** A refusal, with the field of the request that caused it when there is one. */
export class XzError extends Error {
  constructor(
    message: string,
    readonly code = 'bad_input',
    readonly field: string | null = null,
  ) {
    super(message);
  }
}

export type Query = Record<string, string | number | boolean | null | undefined>;

export interface Options {
  query?: Query;
  json?: unknown;
  /** It is not a GET, yet nothing needs reading again after it. */
  quiet?: boolean;
}

/** Options that have a request checked, and not carried out. */
export const DRY_RUN: Options = { query: { dry_run: true }, quiet: true };

/** Emitted after each request that may have changed something. */
export const changed = new Signal<object, void>({});

export const settings = ServerConnection.makeSettings();

/** A template tag that makes each value one segment of a path. */
export function route(parts: TemplateStringsArray, ...values: string[]): string {
  return String.raw(parts, ...values.map(encodeURIComponent));
}

/** Where something under `xz/` is, at the Jupyter server of this page. */
export function ownAddress(path: string, query: Query = {}): string {
  const given = Object.entries(query).filter(([, value]) => value !== null && value !== undefined);
  const search = new URLSearchParams(given.map(([key, value]) => [key, String(value)])).toString();
  return URLExt.join(settings.baseUrl, 'xz/') + path + (search && `?${search}`);
}

/** Where a route is. The browser's own login is enough to download from it. */
export function address(path: string, query: Query = {}): string {
  return ownAddress(`api/v1/${path}`, query);
}

export function noAnswer(): XzError {
  return new XzError(trans.__('The Jupyter server does not answer.'), 'unavailable');
}

export function refusal(status: number, body: unknown): XzError {
  const reply = (body ?? {}) as Partial<XzError>;
  const message = reply.message ?? trans.__('The server answered with status %1.', status);
  return new XzError(message, reply.code ?? 'failed', reply.field);
}

function ask(url: string, init: RequestInit = {}): Promise<Response> {
  return ServerConnection.makeRequest(url, init, settings).catch(() => Promise.reject(noAnswer()));
}

async function accepted(response: Response): Promise<Response> {
  if (!response.ok) {
    throw refusal(response.status, await response.json().catch(() => null));
  }
  return response;
}

export async function download(url: string, method = 'GET'): Promise<Blob> {
  return (await accepted(await ask(url, { method }))).blob();
}

export async function request<T>(method: string, path: string, options: Options = {}): Promise<T> {
  const { query, json } = options;
  const init = {
    method,
    body: json === undefined ? undefined : JSON.stringify(json),
    headers: { 'Content-Type': 'application/json' },
  };
  const response = await ask(address(path, query), init);
  if (method !== 'GET' && !options.quiet) {
    changed.emit();
  }
  await accepted(response);
  return (response.status === 204 ? undefined : await response.json()) as T;
}
