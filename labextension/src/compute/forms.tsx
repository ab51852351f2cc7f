import React from 'react';
import { flavors, groups, queues } from '../api/compute';
import { trans } from '../text';
import { type Choice, Columns, SelectField, TextField } from '../ui/fields';
import { type Binding, checkName, optional, optionalNumber, showForm } from '../ui/form';
import { useChoices } from '../ui/view';
import { describeQueue, describeResources } from './describe';

/** `unset` is the label of choosing nothing. */
type PickerProps = Binding<string> & { unset?: string };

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

export function addQueue(): Promise<void> {
  return showForm({
    title: trans.__('Add a queue'),
    accept: trans.__('Add'),
    initial: { name: '', group: 'local', limit: '', flavor: '', kueue: '', volcano: '' },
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
          : { kueue: optional(draft.kueue), volcano: optional(draft.volcano) }),
      }),
  });
}
