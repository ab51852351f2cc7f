import { type Options, request, route } from './request';
import type { Machine, Schemas } from './types';

type Changes = Partial<Schemas['MachineRequest']>;

export const info = () => request<Schemas['Info']>('GET', 'info');

export const machines = {
  list: () => request<Machine[]>('GET', 'machines'),
  get: (name: string) => request<Machine>('GET', route`machines/${name}`),
  create: (json: Changes, how?: Options) => request<Machine>('POST', 'machines', { json, ...how }),
  edit: (name: string, json: Changes, how?: Options) =>
    request<Machine>('PATCH', route`machines/${name}`, { json, ...how }),
  start: (name: string) => request<Machine>('POST', route`machines/${name}/start`),
  stop: (name: string) => request<Machine>('POST', route`machines/${name}/stop`),
  sync: (name: string, json: Partial<Schemas['SyncRequest']> = {}) =>
    request<Machine['sync']>('POST', route`machines/${name}/sync`, { json }),
  delete: (name: string, force: boolean) =>
    request<void>('DELETE', route`machines/${name}`, { query: { force } }),
};
