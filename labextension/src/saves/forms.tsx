import React from 'react';
import { saves } from '../api/saves';
import type { Schemas } from '../api/types';
import { addAsset } from '../library/assetForms';
import { picked, thisMachine } from '../place';
import { me } from '../team/me';
import { formatNumber, formatSize, trans } from '../text';
import { Fold, ListField, TextField } from '../ui/fields';
import { optional, showForm, type Subform } from '../ui/form';
import { Bar, Facts, Notice, Table, Warnings } from '../ui/parts';
import { useAnswer } from '../ui/view';
import { announceSave } from './progress';

function summary({ files, size_bytes, deleted }: Schemas['Contents']): string {
  const count = trans._n('%2 file', '%2 files', files, formatNumber(files));
  const parts = [count, formatSize(size_bytes), deleted && trans.__('%1 deleted', deleted)];
  return parts.filter(Boolean).join(' · ');
}

/** What a save would hold, and what it would leave out. */
function Preview({ source }: { source: Partial<Schemas['SaveSource']> }) {
  const { value, error } = useAnswer(() => saves.preview(source), JSON.stringify(source));
  if (error) {
    return <Notice level="warning">{error.message}</Notice>;
  }
  if (!value) {
    return <Bar label={trans.__('Looking at what goes in…')} />;
  }
  const commit = value.commit?.slice(0, 12);
  return (
    <section className="jp-xz-fields" aria-label={trans.__('Preview')}>
      <Notice level="info">
        <Facts
          facts={[
            [trans.__('Goes in'), summary(value)],
            [trans.__('Packages'), value.packages.join(', ')],
            [
              trans.__('Git commit'),
              commit && value.dirty ? trans.__('%1, with changes', commit) : commit,
            ],
          ]}
        />
      </Notice>
      <Warnings warnings={value.warnings} />
      {value.largest.length > 0 && (
        <Fold label={trans.__('Largest parts')}>
          <Table
            label={trans.__('Largest parts')}
            columns={[trans.__('Path'), trans.__('Files'), trans.__('Size')]}
            rows={value.largest.map(part => [
              part.path,
              formatNumber(part.files),
              formatSize(part.size_bytes),
            ])}
          />
        </Fold>
      )}
      {value.left_out.length > 0 && (
        <Fold label={trans.__('Left out (%1)', value.left_out.length)}>
          <Table
            label={trans.__('Left out')}
            columns={[trans.__('Path'), trans.__('Why')]}
            rows={value.left_out.map(({ path, reason }) => [path, reason])}
          />
        </Fold>
      )}
    </section>
  );
}

function NameFields({ form }: { form: Subform<{ name: string; description: string }> }) {
  return (
    <>
      <TextField
        label={trans.__('Name')}
        help={trans.__('A name that is already in the Library gets a new version.')}
        {...form.bind('name')}
      />
      <TextField label={trans.__('Description')} {...form.bind('description')} />
    </>
  );
}

export function saveImage(machine: string): Promise<void> {
  const source = (base: string) => ({ kind: 'image' as const, machine, base: optional(base) });
  return showForm({
    title: trans.__('Save %1 as an image', machine),
    accept: trans.__('Save'),
    initial: { name: machine, description: '', base: '', push: '' },
    fields: form => (
      <>
        <NameFields form={form} />
        <Preview source={source(form.draft.base)} />
        <Fold label={trans.__('Base image and registry')}>
          <TextField
            label={trans.__('Base image')}
            help={trans.__(
              "For a machine on this computer's Python: an image with the same Python, so that the result runs anywhere.",
            )}
            {...form.bind('base')}
          />
          {me.admin && (
            <TextField
              label={trans.__('Push to')}
              placeholder="registry.example.com/team/app:v1"
              {...form.bind('push')}
            />
          )}
        </Fold>
      </>
    ),
    submit: async ({ name, description, base, push }) => {
      const spec = { ...source(base), name: name.trim(), description, push: optional(push) };
      void announceSave(await saves.create(spec));
    },
  });
}

/** Save files of the machine called `machine`, or with none of this server. */
export async function saveFiles(kind: 'model' | 'code', machine = thisMachine): Promise<void> {
  if (me.team && !machine) {
    return addAsset(kind); // a team's hub cannot read this server's files
  }
  const here = machine === thisMachine ? await picked() : { folder: '/work/cache', paths: [] };
  const paths = here.paths.length ? here.paths : [here.folder];
  const source = (rows: { path: string }[]) => ({
    kind,
    machine,
    paths: rows.map(row => row.path).filter(Boolean),
  });
  await showForm({
    title: kind === 'model' ? trans.__('Save to models') : trans.__('Save to code package'),
    accept: trans.__('Save'),
    initial: { name: '', description: '', paths: paths.map(path => ({ path })) },
    fields: form => (
      <>
        <NameFields form={form} />
        <ListField
          label={trans.__('Files and folders')}
          add={trans.__('Add a path')}
          blank={{ path: '' }}
          {...form.bind('paths')}
        >
          {(row, change) => (
            <input
              className="jp-mod-styled"
              aria-label={trans.__('Path')}
              spellCheck={false}
              value={row.path}
              onChange={event => change({ path: event.target.value })}
            />
          )}
        </ListField>
        <Preview source={source(form.draft.paths)} />
      </>
    ),
    submit: async ({ name, description, paths }) => {
      void announceSave(await saves.create({ ...source(paths), name: name.trim(), description }));
    },
  });
}
