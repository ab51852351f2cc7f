/** The dialog that says what others may do with a machine, task, asset or storage. */
import React from 'react';
import { XzError } from '../api/request';
import { sharing, users } from '../api/team';
import type { AssetKind, Owned, Sharing } from '../api/types';
import { trans } from '../text';
import type { Action } from '../ui/buttons';
import { type Choice, ListField, Select, SelectField } from '../ui/fields';
import { type Binding, showForm } from '../ui/form';
import { Notice } from '../ui/parts';
import { mayManage, me } from './me';

type Kind = AssetKind | 'machine' | 'task' | 'storage';
type Level = Sharing['users'][string];

interface Grant {
  name: string;
  level: Level;
}

const levels = (): Choice<Level>[] => [
  ['read', trans.__('Read')],
  ['write', trans.__('Read and write')],
];

function meaning(kind: Kind): string {
  switch (kind) {
    case 'machine':
      return trans.__(
        'Readers see its configuration. Writers also start, stop and open it, and inside it they act as its owner, with its secrets.',
      );
    case 'task':
      return trans.__(
        'Readers see its logs, curves and output, and can resubmit it without its secrets. Writers also stop and start it.',
      );
    case 'storage':
      return trans.__(
        'Readers browse it and mount it read-only. Writers also mount it writable. A machine that mounts it may reach all that its keys do.',
      );
    default:
      return trans.__('Readers browse, clone and use it. Writers also change it.');
  }
}

function Grants(props: Binding<Grant[]> & Record<'label' | 'add' | 'one', string> & Names) {
  const choices = props.names.map((name): Choice => [name, name]);
  return (
    <ListField<Grant> {...props} blank={{ name: '', level: 'read' }}>
      {(row, change) => (
        <>
          <Select
            label={props.one}
            value={row.name}
            onChange={name => change({ name })}
            choices={[['', trans.__('Choose…')], ...choices]}
          />
          <Select
            label={trans.__('Level')}
            value={row.level}
            onChange={level => change({ level })}
            choices={levels()}
          />
        </>
      )}
    </ListField>
  );
}

interface Names {
  names: string[];
}

function toGrants(given: Sharing['users']): Grant[] {
  return Object.entries(given).map(([name, level]) => ({ name, level }));
}

function toLevels(rows: Grant[], field: string): Sharing['users'] {
  const named = rows.filter(row => row.name);
  const twice = named.find((row, index) => named.findIndex(r => r.name === row.name) < index);
  if (twice) {
    throw new XzError(trans.__('%1 is set twice. Remove one.', twice.name), 'bad_input', field);
  }
  return Object.fromEntries(named.map(({ name, level }) => [name, level]));
}

async function share(kind: Kind, { ref, owner }: Owned): Promise<void> {
  const [now, everyone] = await Promise.all([sharing.get(kind, ref), users.list()]);
  const initial = { access: now.access, users: toGrants(now.users), teams: toGrants(now.teams) };
  const toRequest = (draft: typeof initial): Sharing => ({
    access: draft.access,
    users: toLevels(draft.users, 'users'),
    teams: toLevels(draft.teams, 'teams'),
  });
  await showForm({
    title: trans.__('Share %1', ref),
    accept: trans.__('Save'),
    initial,
    fields: form => (
      <>
        <SelectField<Sharing['access']>
          label={trans.__('Everyone on this hub')}
          choices={[['private', trans.__('No access')], ...levels()]}
          {...form.bind('access')}
        />
        <Grants
          label={trans.__('Users')}
          one={trans.__('User')}
          add={trans.__('Add a user')}
          names={everyone.map(({ name }) => name).filter(name => name !== owner)}
          {...form.bind('users')}
        />
        <Grants
          label={trans.__('Teams')}
          one={trans.__('Team')}
          add={trans.__('Add a team')}
          names={[...new Set(everyone.flatMap(({ teams }) => teams))].sort()}
          {...form.bind('teams')}
        />
        <Notice level="info">{meaning(kind)}</Notice>
      </>
    ),
    check: toRequest,
    submit: draft => sharing.set(kind, ref, toRequest(draft)),
  });
}

export function shareAction(kind: Kind, thing: Owned): Action {
  return {
    label: trans.__('Share…'),
    hidden: !me.team || !mayManage(thing),
    run: () => share(kind, thing),
  };
}
