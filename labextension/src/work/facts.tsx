import React from 'react';
import type { Machine, Mount, Task } from '../api/types';
import { trans } from '../text';

function describeMount(mount: Mount): string {
  const paths = [mount.path, mount.also_at].filter(Boolean).join(', ');
  const mode = mount.read_only ? trans.__('read-only') : trans.__('writable');
  return `${paths} (${[mount.version, mode].filter(Boolean).join(', ')})`;
}

/** The configuration that machines and tasks have in common. */
export function workFacts({ spec, mounts }: Machine | Task): [string, React.ReactNode][] {
  const variables = Object.entries(spec.env).map(([name, value]) => `${name}=${value}`);
  return [
    [trans.__('Image'), spec.image],
    [trans.__('Queue'), spec.queue],
    [trans.__('Flavor'), spec.flavor],
    [trans.__('Mounts'), mounts.map(describeMount).join('\n')],
    [trans.__('Variables'), variables.join('\n')],
    [trans.__('Secrets'), spec.secrets.join(', ')],
  ];
}
