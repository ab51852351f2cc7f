import { address, download, ownAddress, type Options, type Query, request, route } from './request';
import { send, type Sending } from './send';
import type { Event, Schemas, Task } from './types';

export const tasks = {
  list: (query: Query) => request<Task[]>('GET', 'tasks', { query }),
  get: (ref: string) => request<Task>('GET', route`tasks/${ref}`),
  create: (json: Partial<Schemas['TaskRequest']>, how?: Options) =>
    request<Task>('POST', 'tasks', { json, ...how }),
  resubmit: (ref: string, json: Partial<Schemas['TaskRequest']>, how?: Options) =>
    request<Task>('POST', route`tasks/${ref}/resubmit`, { json, ...how }),
  snapshot: (archive: Blob, sending: Sending) =>
    send<Schemas['Snapshot']>('POST', address('snapshots'), archive, sending),
  /** A working folder of this JupyterLab's own server, packed as a hand-off packs it. */
  ownFolder: (path: string, script: string | null) =>
    download(ownAddress('folder', { path, script }), 'POST'),
  archive: (ref: string, archived: boolean) =>
    request<Task>('POST', route`tasks/${ref}/archive`, { query: { archived } }),
  start: (ref: string) => request<Task>('POST', route`tasks/${ref}/start`),
  stop: (ref: string) => request<Task>('POST', route`tasks/${ref}/stop`),
  delete: (ref: string, force: boolean) =>
    request<void>('DELETE', route`tasks/${ref}`, { query: { force } }),
  events: (ref: string) => request<Event[]>('GET', route`tasks/${ref}/events`),
  logs: (ref: string, query: Query) =>
    request<Schemas['LogPage']>('GET', route`tasks/${ref}/logs`, { query }),
  metrics: (ref: string, cursor: string) =>
    request<Schemas['MetricsPage']>('GET', route`tasks/${ref}/metrics`, { query: { cursor } }),
  usage: (ref: string, query: Query) =>
    request<Schemas['Usage']>('GET', route`tasks/${ref}/usage`, { query }),
  tensorboard: (ref: string, log_dir?: string) =>
    request<Schemas['TensorBoard']>('POST', route`tasks/${ref}/tensorboard`, {
      query: { log_dir },
      quiet: true,
    }),
  logAddress: (ref: string, query: Query) => address(route`tasks/${ref}/logs/text`, query),
  outputAddress: (ref: string) => address(route`tasks/${ref}/output`),
};
