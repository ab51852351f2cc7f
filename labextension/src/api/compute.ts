import { request, route } from './request';
import type { Flavor, Group, Queue, Schemas } from './types';

export const groups = {
  list: () => request<Group[]>('GET', 'groups'),
  get: (name: string) => request<Group>('GET', route`groups/${name}`),
  create: (json: Partial<Schemas['GroupSpec']>) => request<Group>('POST', 'groups', { json }),
  edit: (name: string, json: Partial<Schemas['GroupSpec']>) =>
    request<Group>('PATCH', route`groups/${name}`, { json }),
  delete: (name: string) => request<void>('DELETE', route`groups/${name}`),
  clear: (name: string, node: string) =>
    request<Group>('POST', route`groups/${name}/nodes/${node}/clear`),
};

export const flavors = {
  list: () => request<Flavor[]>('GET', 'flavors'),
  get: (name: string) => request<Flavor>('GET', route`flavors/${name}`),
  create: (json: Flavor) => request<Flavor>('POST', 'flavors', { json }),
  delete: (name: string) => request<void>('DELETE', route`flavors/${name}`),
};

export const queues = {
  list: () => request<Queue[]>('GET', 'queues'),
  get: (name: string) => request<Queue>('GET', route`queues/${name}`),
  create: (json: Partial<Schemas['QueueSpec']>) => request<Queue>('POST', 'queues', { json }),
  edit: (name: string, json: Partial<Schemas['QueueSpec']>) =>
    request<Queue>('PATCH', route`queues/${name}`, { json }),
  delete: (name: string) => request<void>('DELETE', route`queues/${name}`),
};
