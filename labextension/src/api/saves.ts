import { request, route } from './request';
import type { Save, Schemas } from './types';

export const saves = {
  list: () => request<Save[]>('GET', 'saves'),
  get: (id: string) => request<Save>('GET', route`saves/${id}`),
  preview: (json: Partial<Schemas['SaveSource']>) =>
    request<Schemas['Contents']>('POST', 'saves/preview', { json, quiet: true }),
  create: (json: Partial<Schemas['SaveSpec']>) => request<Save>('POST', 'saves', { json }),
  cancel: (id: string) => request<Save>('POST', route`saves/${id}/cancel`),
};
