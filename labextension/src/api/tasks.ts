import { address, type Query, request, route } from './request';
import type { Event, Schemas, Task } from './types';

export const tasks = {
  list: (which: string) => request<Task[]>('GET', 'tasks', { query: { which } }),
  get: (name: string) => request<Task>('GET', route`tasks/${name}`),
  create: (json: Partial<Schemas['TaskRequest']>) => request<Task>('POST', 'tasks', { json }),
  start: (name: string) => request<Task>('POST', route`tasks/${name}/start`),
  stop: (name: string) => request<Task>('POST', route`tasks/${name}/stop`),
  delete: (name: string, force: boolean) =>
    request<void>('DELETE', route`tasks/${name}`, { query: { force } }),
  events: (name: string) => request<Event[]>('GET', route`tasks/${name}/events`),
  logs: (name: string, query: Query) =>
    request<Schemas['LogPage']>('GET', route`tasks/${name}/logs`, { query }),
  outputAddress: (name: string) => address(route`tasks/${name}/output`),
};
