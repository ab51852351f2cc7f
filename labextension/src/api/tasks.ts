import { address, type Options, type Query, request, route } from './request';
import type { Event, Schemas, Task } from './types';

export const tasks = {
  list: (query: Query) => request<Task[]>('GET', 'tasks', { query }),
  get: (name: string) => request<Task>('GET', route`tasks/${name}`),
  create: (json: Partial<Schemas['TaskRequest']>, how?: Options) =>
    request<Task>('POST', 'tasks', { json, ...how }),
  resubmit: (name: string, json: Partial<Schemas['TaskRequest']>, how?: Options) =>
    request<Task>('POST', route`tasks/${name}/resubmit`, { json, ...how }),
  archive: (name: string, archived: boolean) =>
    request<Task>('POST', route`tasks/${name}/archive`, { query: { archived } }),
  start: (name: string) => request<Task>('POST', route`tasks/${name}/start`),
  stop: (name: string) => request<Task>('POST', route`tasks/${name}/stop`),
  delete: (name: string, force: boolean) =>
    request<void>('DELETE', route`tasks/${name}`, { query: { force } }),
  events: (name: string) => request<Event[]>('GET', route`tasks/${name}/events`),
  logs: (name: string, query: Query) =>
    request<Schemas['LogPage']>('GET', route`tasks/${name}/logs`, { query }),
  metrics: (name: string, cursor: string) =>
    request<Schemas['MetricsPage']>('GET', route`tasks/${name}/metrics`, { query: { cursor } }),
  usage: (name: string, query: Query) =>
    request<Schemas['Usage']>('GET', route`tasks/${name}/usage`, { query }),
  tensorboard: (name: string, log_dir?: string) =>
    request<Schemas['TensorBoard']>('POST', route`tasks/${name}/tensorboard`, {
      query: { log_dir },
      quiet: true,
    }),
  logAddress: (name: string, query: Query) => address(route`tasks/${name}/logs/text`, query),
  outputAddress: (name: string) => address(route`tasks/${name}/output`),
};
