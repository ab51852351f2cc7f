/** The hub's users. Admins change them. */
import React from 'react';
import { users } from '../api/team';
import type { Schemas, User } from '../api/types';
import { trans } from '../text';
import { Heading, MoreButton } from '../ui/buttons';
import { CheckField, TextField } from '../ui/fields';
import { confirm, type Form, showForm, words } from '../ui/form';
import { Loaded, Table } from '../ui/parts';
import { closeTab, openTab } from '../ui/tabs';
import { usePolled } from '../ui/view';
import { me } from './me';
import { openTokens, showToken } from './Tokens';

type Draft = Omit<User, 'teams'> & { teams: string };

export function openUsers(): void {
  openTab('users', '', () => <Users />, trans.__('Users'));
}

export function describeRole({ admin, urgent }: User): string {
  if (admin) {
    return trans.__('Admin');
  }
  return urgent ? trans.__('Member, with urgent tasks') : trans.__('Member');
}

function RoleFields({ form }: { form: Form<Draft> }) {
  return (
    <>
      <TextField
        label={trans.__('Teams')}
        help={trans.__('Separated by commas')}
        {...form.bind('teams')}
      />
      <CheckField label={trans.__('Is an admin')} {...form.bind('admin')} />
      {!form.draft.admin && (
        <CheckField label={trans.__('May submit urgent tasks')} {...form.bind('urgent')} />
      )}
    </>
  );
}

const role = ({ admin, urgent, teams }: Draft) => ({ admin, urgent, teams: words(teams) });

async function addUser(): Promise<void> {
  let made: Schemas['NewUser'] | undefined;
  await showForm<Draft>({
    title: trans.__('Add a user'),
    accept: trans.__('Add'),
    initial: { name: '', admin: false, urgent: false, teams: '' },
    fields: form => (
      <>
        <TextField label={trans.__('Name')} {...form.bind('name')} />
        <RoleFields form={form} />
      </>
    ),
    submit: async draft => (made = await users.create({ ...role(draft), name: draft.name.trim() })),
  });
  if (made) {
    await showToken(made.name, made.token);
  }
}

function userActions(user: User) {
  const { name } = user;
  const edit = () =>
    showForm<Draft>({
      title: trans.__('Edit %1', name),
      accept: trans.__('Save'),
      initial: { ...user, teams: user.teams.join(', ') },
      fields: form => <RoleFields form={form} />,
      submit: draft => users.edit(name, role(draft)),
    });
  const remove = () =>
    confirm(
      trans.__('Delete %1', name),
      trans.__('Delete'),
      trans.__('Their tokens stop working, and they lose what was shared with them.'),
      () => users.delete(name).then(() => closeTab('tokens', name)),
    );
  return [
    { label: trans.__('Edit'), run: edit },
    { label: trans.__('Tokens'), run: () => openTokens(name) },
    { label: trans.__('Delete'), disabled: name === me.name, run: remove },
  ];
}

function Users() {
  const title = trans.__('Users');
  const columns = [trans.__('Name'), trans.__('Role'), trans.__('Teams')];
  return (
    <>
      <Heading
        title={title}
        actions={[{ label: trans.__('Add a user'), hidden: !me.admin, run: addUser }]}
      />
      <Loaded from={usePolled(users.list, '', 10_000)}>
        {all => (
          <Table
            label={title}
            columns={me.admin ? [...columns, trans.__('Actions')] : columns}
            rows={all.map(user => [
              user.name,
              describeRole(user),
              user.teams.join(', '),
              ...(me.admin ? [<MoreButton name={user.name} actions={userActions(user)} />] : []),
            ])}
          />
        )}
      </Loaded>
    </>
  );
}
