import { PageConfig } from '@jupyterlab/coreutils';
import React from 'react';
import { machines } from '../api/machines';
import { DRY_RUN, type Options } from '../api/request';
import { tasks } from '../api/tasks';
import type { Machine, Task } from '../api/types';
import { firstQueue, FlavorField, QueueField } from '../compute/forms';
import { Room } from '../compute/Room';
import { pathInFolder } from '../library/upload';
import { onTeamPage, picked, scriptsIn, thisMachine } from '../place';
import { me } from '../team/me';
import { trans } from '../text';
import { type Choice, Columns, CopyField, Fold, SelectField, TextField } from '../ui/fields';
import { type Form, showForm } from '../ui/form';
import { Facts, Notice } from '../ui/parts';
import { useAnswer, useChoices } from '../ui/view';
import { ImageField } from '../work/draft';
import { workFacts } from '../work/facts';
import { MountsField } from '../work/mounts';
import { VariablesField } from '../work/variables';
import { CodeFields, OWN_FILES, sendCode, UPLOAD } from './code';
import { type Draft, taskDraft, toRequest } from './draft';
import { CacheFields, type Part, PlacementFields, RecoveryFields, RunFields } from './foldedFields';
import { magicLine } from './magicLine';
import { openTask } from './TaskView';

const OFFERED = 50;

/** The archived ones first, then the newest. */
async function listEarlier(): Promise<Task[]> {
  const [pinned, recent] = await Promise.all([
    tasks.list({ which: 'archived', limit: OFFERED }),
    tasks.list({ limit: OFFERED }),
  ]);
  return [...pinned, ...recent.filter(task => !task.archived)];
}

function EarlierField({ form, earlier, source }: Part & { source: string }) {
  const fill = (name: string) => {
    const draft = taskDraft(earlier.find(task => task.ref === name));
    for (const key of name ? (Object.keys(draft) as (keyof Draft)[]) : ['like' as const]) {
      form.bind(key).onChange(draft[key]);
    }
    if (!name && !form.draft.source) {
      form.bind('source').onChange(source);
    }
  };
  const names = earlier.map(({ ref, archived }): Choice => [ref, archived ? `★ ${ref}` : ref]);
  return (
    <SelectField
      label={trans.__('Fill in from an earlier task')}
      choices={[['', trans.__('None')], ...names]}
      value={form.draft.like}
      onChange={fill}
    />
  );
}

function ProgramFields({ form, earlier, here }: Part & { here: boolean }) {
  const { kind, folder } = form.draft;
  const listed = here && kind === 'script' && folder;
  const files = useAnswer(async () => (listed ? scriptsIn(folder) : []), String(listed)).value;
  const recent = earlier.map(task => task.spec.program).filter(program => program.kind === kind);
  const chosen =
    form.draft.source === UPLOAD && kind === 'script'
      ? form.draft.files.map(pathInFolder).filter(path => path.endsWith('.py'))
      : [];
  const suggestions = [...(files ?? []), ...chosen, ...recent.map(program => program.target)];
  const kinds = {
    script: { label: trans.__('Script'), placeholder: 'train.py' },
    module: { label: trans.__('Module'), placeholder: 'package.train' },
    shell: { label: trans.__('Shell command'), placeholder: 'torchrun train.py' },
  };
  return (
    <Columns>
      <TextField {...kinds[kind]} suggestions={suggestions} {...form.bind('program')} />
      {kind !== 'shell' && (
        <TextField label={trans.__('Arguments')} placeholder="--lr 3e-4" {...form.bind('args')} />
      )}
    </Columns>
  );
}

/** A notebook's own folder may be any, so the line names the working folder in full. */
function MagicLine({ draft, machine }: { draft: Draft; machine?: Machine }) {
  const root = machine ? '/work' : PageConfig.getOption('serverRoot');
  const folder = draft.folder.startsWith('/') ? draft.folder : `${root}/${draft.folder}`;
  const image = !machine && draft.image === 'host' ? '' : draft.image;
  const label = machine
    ? trans.__('The same from a notebook in %1', machine.name)
    : trans.__('The same from a notebook');
  let line: string;
  try {
    line = magicLine({ ...draft, image, folder: folder.replace(/\/\.?$/, '') });
  } catch {
    return null; // the form says what is wrong
  }
  return <CopyField label={label} text={line} />;
}

/** `source` is where the code comes from at first, if the hub cannot read a folder itself. */
function Fields(props: { form: Form<Draft>; machine?: Machine; source: string }) {
  const { form, machine, source } = props;
  // What is left unset comes from the machine, with the packages installed since it started.
  const inherited = (value?: string | null) =>
    value ? trans.__('As the machine (%1)', value) : undefined;
  const earlier = useChoices(listEarlier);
  const { queue, flavor, folder, like, program } = form.draft;
  const hasFolder = !source || form.draft.source === OWN_FILES;
  return (
    <>
      {source && <CodeFields form={form} />}
      <ProgramFields
        form={form}
        earlier={earlier}
        here={hasFolder && (machine?.ref ?? null) === thisMachine}
      />
      <Columns>
        <TextField
          label={trans.__('Nodes')}
          help={trans.__('N, or MIN:MAX')}
          {...form.bind('nodes')}
        />
        <TextField
          label={trans.__('Processes per node')}
          placeholder={trans.__('One per GPU, or 1')}
          {...form.bind('nproc')}
        />
        <TextField
          label={trans.__('Name')}
          placeholder={trans.__('Automatic')}
          {...form.bind('name')}
        />
      </Columns>
      <Columns>
        <QueueField unset={inherited(machine?.queue)} {...form.bind('queue')} />
        <FlavorField unset={inherited(machine?.spec.flavor)} {...form.bind('flavor')} />
      </Columns>
      <Room queue={queue || machine?.queue} flavor={flavor || machine?.spec.flavor} />
      {earlier.length > 0 && <EarlierField form={form} earlier={earlier} source={source} />}
      <Fold label={trans.__('Framework, command and working folder')}>
        <RunFields form={form} hasFolder={hasFolder} />
      </Fold>
      <Fold label={trans.__('Image, mounts and variables')}>
        {machine && !form.draft.like && (
          <Notice level="info">
            {trans.__('From the machine %1:', machine.name)}
            <Facts facts={workFacts(machine)} />
          </Notice>
        )}
        <ImageField unset={inherited(machine?.image)} {...form.bind('image')} />
        <MountsField forTask {...form.bind('mounts')} />
        <CacheFields form={form} />
        <VariablesField {...form.bind('env')} />
        <VariablesField secret {...form.bind('secrets')} />
      </Fold>
      <Fold label={trans.__('Output and recovery')}>
        <RecoveryFields form={form} earlier={earlier} />
      </Fold>
      <Fold label={trans.__('Priority, ports and placement on a cluster')}>
        <PlacementFields form={form} />
      </Fold>
      {program.trim() && hasFolder && (folder || !like) && (
        <MagicLine draft={form.draft} machine={machine} />
      )}
    </>
  );
}

/** Hand off a task from the machine called `from`, or with none from this server's own files. */
export async function startTraining(from = thisMachine, like?: Task): Promise<void> {
  const machine = from ? await machines.get(from) : undefined;
  const defaults = machine ? {} : { image: 'host', queue: await firstQueue() };
  const { folder, paths } =
    from === thisMachine ? await picked() : { folder: '/work/cache', paths: [] };
  const script = paths.find(path => path.endsWith('.py'));
  const program = script?.split('/').at(-1) ?? '';
  const source = machine || !me.team ? '' : onTeamPage ? UPLOAD : OWN_FILES;
  let started: string | null = null;
  const send = (draft: Draft, over = {}, how?: Options) => {
    const request = toRequest(draft);
    const json = { ...request, machine: request.folder === null ? null : from, ...over };
    return draft.like ? tasks.resubmit(draft.like, json, how) : tasks.create(json, how);
  };
  // With no folder, since only a start needs the files.
  const check = (draft: Draft) => {
    const own = draft.folder || draft.source || !draft.like;
    const unsent = own ? { snapshot: 'unsent', folder: null } : {};
    return send({ ...draft, program: draft.program.trim() || 'x' }, unsent, DRY_RUN);
  };
  await showForm<Draft>({
    title: trans.__('Start training'),
    accept: trans.__('Start'),
    initial: like ? taskDraft(like) : { ...taskDraft(), ...defaults, program, folder, source },
    fields: form => <Fields form={form} machine={machine} source={source} />,
    check,
    submit: async (draft, submission) => {
      let code = {};
      if (draft.source) {
        await check(draft); // before any upload
        code = { folder: null, snapshot: await sendCode(draft, submission) };
      } else if (source) {
        code = { folder: null };
      }
      started = (await send(draft, code)).ref;
    },
  });
  if (started) {
    openTask(started);
  }
}
