import { address, download, type Query, request, route } from './request';
import { send, type Sending } from './send';
import type { Asset, AssetKind, Save, Schemas, Storage } from './types';

type Named = Pick<Asset, 'kind' | 'ref'>;
type Listing = Schemas['Listing'];

const at = ({ kind, ref }: Named) => route`assets/${kind}/${ref}`;

export const assets = {
  list: (kind: AssetKind) => request<Asset[]>('GET', route`assets/${kind}`),
  get: (asset: Named) => request<Asset>('GET', at(asset)),
  create: (kind: AssetKind, json: Partial<Schemas['NewVersion']>) =>
    request<Asset>('POST', route`assets/${kind}`, { json }),
  edit: (asset: Named, json: Partial<Schemas['AssetChange']>) =>
    request<Asset>('PATCH', at(asset), { json }),
  delete: (asset: Named, version?: string) =>
    request<void>('DELETE', at(asset), { query: { version } }),
  seal: (asset: Named, version: string) =>
    request<Asset>('POST', `${at(asset)}/seal`, { query: { version } }),
  clone: (asset: Named, json: Partial<Schemas['Clone']>) =>
    request<Asset>('POST', `${at(asset)}/clone`, { json }),
  files: (asset: Named, query: Query) => request<Listing>('GET', `${at(asset)}/files`, { query }),
  put: (asset: Named, query: Query, file: Blob, sending: Sending) =>
    send<void>('PUT', address(`${at(asset)}/content`, query), file, sending),
  fileAddress: (asset: Named, query: Query) => address(`${at(asset)}/content`, query),
  archive: (asset: Named) => download(address(`${at(asset)}/archive`)),
  archiveAddress: (asset: Named, query: Query) => address(`${at(asset)}/archive`, query),
};

export const images = {
  create: (json: Schemas['ImageSpec']) => request<Asset>('POST', 'images', { json }),
  push: (image: string, reference: string) =>
    request<Save>('POST', route`images/${image}/push`, { json: { reference } }),
  exportAddress: (image: string) => address(route`images/${image}/export`),
};

export const storages = {
  list: () => request<Storage[]>('GET', 'storages'),
  get: (ref: string) => request<Storage>('GET', route`storages/${ref}`),
  create: (json: Partial<Schemas['StorageSpec']>) => request<Storage>('POST', 'storages', { json }),
  check: (ref: string) => request<Storage>('POST', route`storages/${ref}/check`),
  makeDefault: (ref: string) => request<Storage>('POST', route`storages/${ref}/default`),
  delete: (ref: string) => request<void>('DELETE', route`storages/${ref}`),
  files: (ref: string, query: Query) =>
    request<Listing>('GET', route`storages/${ref}/files`, { query }),
};
