import { address, type Query, request, route } from './request';
import type { Schemas, Sharing, Token, User } from './types';

export const users = {
  list: () => request<User[]>('GET', 'users'),
  create: (json: User) => request<Schemas['NewUser']>('POST', 'users', { json }),
  edit: (name: string, json: Partial<User>) =>
    request<User>('PATCH', route`users/${name}`, { json }),
  delete: (name: string) => request<void>('DELETE', route`users/${name}`),
};

export const tokens = {
  list: (user: string) => request<Token[]>('GET', route`users/${user}/tokens`),
  create: (user: string, note: string) =>
    request<Token>('POST', route`users/${user}/tokens`, { json: { note } }),
  revoke: (user: string, id: string) => request<void>('DELETE', route`users/${user}/tokens/${id}`),
};

/** `kind` is machine, task, storage or the kind of an asset. */
function sharingOf(kind: string, ref: string): string {
  return ['machine', 'task', 'storage'].includes(kind)
    ? route`${kind}s/${ref}/sharing`
    : route`assets/${kind}/${ref}/sharing`;
}

export const sharing = {
  get: (kind: string, ref: string) => request<Sharing>('GET', sharingOf(kind, ref)),
  set: (kind: string, ref: string, json: Sharing) =>
    request<Sharing>('PUT', sharingOf(kind, ref), { json }),
};

export const audit = (query: Query) => request<Schemas['AuditEntry'][]>('GET', 'audit', { query });

export const backupAddress = () => address('backup');
