import { type Options, request, route } from './request';
import type { Machine, Schemas } from './types';

type Changes = Partial<Schemas['MachineRequest']>;

export const info = () => request<Schemas['Info']>('GET', 'info');

export const machines = {
  list: () => request<Machine[]>('GET', 'machines'),
  get: (ref: string) => request<Machine>('GET', route`machines/${ref}`),
  create: (json: Changes, how?: Options) => request<Machine>('POST', 'machines', { json, ...how }),
  edit: (ref: string, json: Changes, how?: Options) =>
    request<Machine>('PATCH', route`machines/${ref}`, { json, ...how }),
  start: (ref: string) => request<Machine>('POST', route`machines/${ref}/start`),
  stop: (ref: string) => request<Machine>('POST', route`machines/${ref}/stop`),
  sync: (ref: string, json: Partial<Schemas['SyncRequest']> = {}) =>
    request<Machine['sync']>('POST', route`machines/${ref}/sync`, { json }),
  delete: (ref: string, force: boolean) =>
    request<void>('DELETE', route`machines/${ref}`, { query: { force } }),
};
