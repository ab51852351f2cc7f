import React from 'react';
import { flavors, groups, queues } from '../api/compute';
import type { Queue } from '../api/types';
import { me, refreshMe } from '../team/me';
import { trans } from '../text';
import { type Choice, Columns, SelectField, TextField } from '../ui/fields';
import {
  type Binding,
  checkName,
  optional,
  optionalNumber,
  showForm,
  type Subform,
  words,
} from '../ui/form';
import { useChoices } from '../ui/view';
import { describeQueue, describeResources } from './describe';

/** `unset` is the label of choosing nothing. */
type PickerProps = Binding<string> & { unset?: string };

/** The queue that a new form begins with. A team's work belongs on its cluster. */
export async function firstQueue(): Promise<string> {
  if (!(await refreshMe().catch(() => me)).team) {
    return 'local';
  }
  const all = await queues.list();
  return (all.find(queue => queue.group !== 'local') ?? all[0])?.name ?? '';
}

export function QueueField(props: PickerProps) {
  const choices = useChoices(queues.list).map((queue): Choice => [
    queue.name,
    `${queue.name} (${describeQueue(queue)})`,
  ]);
  if (props.unset) {
    choices.unshift(['', props.unset]);
  }
  return <SelectField {...props} label={trans.__('Queue')} choices={choices} />;
}

export function FlavorField(props: PickerProps) {
  const choices = useChoices(flavors.list).map((flavor): Choice => [
    flavor.name,
    `${flavor.name} (${describeResources(flavor)})`,
  ]);
  choices.unshift(['', props.unset ?? trans.__("The queue's default")]);
  return <SelectField {...props} label={trans.__('Flavor')} choices={choices} />;
}

function GroupField(props: Binding<string>) {
  const choices = useChoices(groups.list).map(({ name }): Choice => [name, name]);
  return <SelectField {...props} label={trans.__('Group')} choices={choices} />;
}

export function addFlavor(): Promise<void> {
  const none = trans.__('No limit');
  return showForm({
    title: trans.__('Add a flavor'),
    accept: trans.__('Add'),
    initial: { name: '', cpu: '', memory: '', accelerators: '', resource: 'nvidia.com/gpu' },
    fields: form => (
      <>
        <TextField label={trans.__('Name')} {...form.bind('name')} />
        <Columns>
          <TextField label={trans.__('CPUs')} placeholder={none} {...form.bind('cpu')} />
          <TextField
            label={trans.__('Memory')}
            help={trans.__('Such as 16GiB')}
            placeholder={none}
            {...form.bind('memory')}
          />
        </Columns>
        <Columns>
          <TextField
            label={trans.__('Accelerators')}
            placeholder="0"
            {...form.bind('accelerators')}
          />
          <TextField label={trans.__('Resource')} {...form.bind('resource')} />
        </Columns>
      </>
    ),
    check: draft => {
      checkName(draft);
      optionalNumber(draft.cpu, 'cpu');
      optionalNumber(draft.accelerators, 'accelerators');
    },
    submit: draft => {
      const count = optionalNumber(draft.accelerators, 'accelerators');
      return flavors.create({
        name: draft.name.trim(),
        cpu: optionalNumber(draft.cpu, 'cpu'),
        memory: optional(draft.memory),
        accelerators: count ? { [draft.resource.trim()]: count } : {},
      });
    },
  });
}

function UsersFields({ form }: { form: Subform<{ users: string; teams: string }> }) {
  const help = trans.__('With no users and no teams, everyone may use it.');
  return (
    <Columns>
      <TextField label={trans.__('Users')} help={help} {...form.bind('users')} />
      <TextField
        label={trans.__('Teams')}
        help={trans.__('Separated by commas')}
        {...form.bind('teams')}
      />
    </Columns>
  );
}

export function limitQueue({ name, users, teams }: Queue): Promise<void> {
  return showForm({
    title: trans.__('Who may use %1', name),
    accept: trans.__('Save'),
    initial: { users: users.join(', '), teams: teams.join(', ') },
    fields: form => <UsersFields form={form} />,
    submit: draft => queues.edit(name, { users: words(draft.users), teams: words(draft.teams) }),
  });
}

export function addQueue(): Promise<void> {
  return showForm({
    title: trans.__('Add a queue'),
    accept: trans.__('Add'),
    initial: {
      name: '',
      group: 'local',
      limit: '',
      flavor: '',
      kueue: '',
      volcano: '',
      users: '',
      teams: '',
    },
    fields: form => (
      <>
        <TextField label={trans.__('Name')} {...form.bind('name')} />
        <GroupField {...form.bind('group')} />
        <TextField
          label={trans.__('Nodes at once')}
          help={trans.__('Work that does not fit waits for its turn.')}
          placeholder={trans.__('No limit')}
          {...form.bind('limit')}
        />
        <FlavorField unset={trans.__('None')} {...form.bind('flavor')} />
        {form.draft.group !== 'local' && (
          <Columns>
            <TextField label={trans.__('Kueue queue')} {...form.bind('kueue')} />
            <TextField label={trans.__('Volcano queue')} {...form.bind('volcano')} />
          </Columns>
        )}
        {me.team && form.draft.group !== 'local' && <UsersFields form={form} />}
      </>
    ),
    check: draft => (checkName(draft), optionalNumber(draft.limit, 'limit')),
    submit: draft =>
      queues.create({
        name: draft.name.trim(),
        limit: optionalNumber(draft.limit, 'limit'),
        flavor: optional(draft.flavor),
        group: draft.group,
        ...(draft.group === 'local'
          ? {}
          : {
              kueue: optional(draft.kueue),
              volcano: optional(draft.volcano),
              users: words(draft.users),
              teams: words(draft.teams),
            }),
      }),
  });
}
