/** Picking what a machine or task mounts. */
import React from 'react';
import { assets, storages } from '../api/library';
import type { Asset, MachineSpec, Storage } from '../api/types';
import { mayWrite } from '../team/me';
import { shelved } from '../team/owners';
import { trans } from '../text';
import { type Choice, ListField, Select } from '../ui/fields';
import type { Binding } from '../ui/form';
import { useChoices } from '../ui/view';

const FIELDS = { dataset: 'datasets', model: 'models', code: 'code', storage: 'storages' } as const;
type Kind = keyof typeof FIELDS;
type References = Pick<MachineSpec, (typeof FIELDS)[Kind]>;
const KINDS = Object.keys(FIELDS) as Kind[];

/** The parts of `NAME[:VERSION][:MODE][@PATH]`. `source` is `KIND/REF`. */
export interface MountRow {
  source: string;
  version: string;
  mode: string;
  path: string;
}

export function mountRows(spec: References): MountRow[] {
  return KINDS.flatMap(kind =>
    spec[FIELDS[kind]].map(reference => {
      const parts = /^([^:@]*)(?::(v\d+))?(?::(\w+))?(?:@(.*))?$/.exec(reference);
      const [, name = reference, version = '', mode = '', path = ''] = parts ?? [];
      return { source: `${kind}/${name}`, version, mode, path };
    }),
  );
}

export function mountReferences(rows: MountRow[]): References {
  const references: References = { datasets: [], models: [], code: [], storages: [] };
  for (const { source, version, mode, path } of rows.filter(row => row.source)) {
    const [kind, ...name] = source.split('/');
    const head = [name.join('/'), version, mode].filter(Boolean).join(':');
    references[FIELDS[kind as Kind]].push(path.trim() ? `${head}@${path.trim()}` : head);
  }
  return references;
}

const sourceOf = (thing: Asset | Storage) =>
  `${'versions' in thing ? thing.kind : 'storage'}/${thing.ref}`;

interface Source {
  thing: Asset | Storage;
  versions: string[];
  bucket: boolean;
}

async function listSources(): Promise<Source[]> {
  const [places, ...lists] = await Promise.all([
    storages.list(),
    assets.list('dataset'),
    assets.list('model'),
    assets.list('code'),
  ]);
  const buckets = places.filter(place => place.kind === 's3').map(place => place.ref);
  return [
    ...lists.flat().map(thing => ({
      thing,
      versions: thing.versions.map(({ version }) => version).reverse(),
      bucket: thing.versions.some(
        ({ storage, url }) => buckets.includes(storage ?? '') || Boolean(url?.startsWith('s3://')),
      ),
    })),
    ...places
      .filter(({ ref }) => ref !== 'embedded')
      .map(thing => ({ thing, versions: [], bucket: thing.kind === 's3' })),
  ];
}

export function MountsField(props: Binding<MountRow[]> & { forTask?: boolean }) {
  const sources = useChoices(listSources);
  const prompt = sources.length ? trans.__('Choose…') : trans.__('The Library is empty');
  const names = shelved(
    sources.map(({ thing }) => thing),
    thing => [sourceOf(thing)],
  );

  function modes(row: MountRow, source?: Source): Choice[] {
    const readOnly = trans.__('Read-only');
    const writable = trans.__('Writable');
    const usual: Choice[] =
      props.forTask && row.source.startsWith('dataset/')
        ? [
            [row.mode === 'ro' ? 'ro' : '', readOnly],
            ['rw', writable],
          ]
        : [
            [row.mode === 'rw' ? 'rw' : '', writable],
            ['ro', readOnly],
          ];
    const allowed: Choice[] =
      source && !mayWrite(source.thing) ? [[row.mode === 'ro' ? 'ro' : '', readOnly]] : usual;
    const lazy: Choice[] = [['lazy', trans.__('Read on demand')]];
    const cached: Choice[] = [
      ['cache', trans.__("From the node's cache")],
      ['unpack', trans.__('Cached and unpacked')],
    ];
    return [...allowed, ...(source?.bucket ? lazy : []), ...(props.forTask ? cached : [])];
  }

  return (
    <ListField<MountRow>
      {...props}
      label={trans.__('Mounts, under /work/mount')}
      add={trans.__('Add a mount')}
      blank={{ source: '', version: '', mode: '', path: '' }}
    >
      {(row, change) => {
        const chosen = sources.find(({ thing }) => sourceOf(thing) === row.source);
        const versions = chosen?.versions.map((version): Choice => [version, version]) ?? [];
        return (
          <div className="jp-xz-mount">
            <Select
              label={trans.__('What to mount')}
              value={row.source}
              onChange={source => change({ source, version: '', mode: '' })}
              choices={[['', prompt], ...names]}
            />
            {!row.source.startsWith('storage/') && (
              <Select
                label={trans.__('Version')}
                value={row.version}
                onChange={version => change({ version })}
                choices={[['', trans.__('Newest')], ...versions]}
              />
            )}
            <Select
              label={trans.__('Mode')}
              value={row.mode}
              onChange={mode => change({ mode })}
              choices={modes(row, chosen)}
            />
            <input
              className="jp-mod-styled"
              aria-label={trans.__('Second location')}
              placeholder={trans.__('Second location, such as /data (optional)')}
              spellCheck={false}
              value={row.path}
              onChange={event => change({ path: event.target.value })}
            />
          </div>
        );
      }}
    </ListField>
  );
}
