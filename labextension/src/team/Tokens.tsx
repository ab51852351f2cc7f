/** A user's tokens. The hub keeps only their hashes, so each is shown once. */
import { Dialog, showDialog } from '@jupyterlab/apputils';
import React from 'react';
import { tokens } from '../api/team';
import type { Token } from '../api/types';
import { formatTime, trans } from '../text';
import { ActionButton, Heading } from '../ui/buttons';
import { CopyField, TextField } from '../ui/fields';
import { confirm, showForm } from '../ui/form';
import { Hint, Loaded, Notice, Table } from '../ui/parts';
import { openTab } from '../ui/tabs';
import { usePolled, View } from '../ui/view';

export function openTokens(user: string): void {
  const title = trans.__('Tokens of %1', user);
  openTab('tokens', user, () => <Tokens user={user} title={title} />, title);
}

export function showToken(user: string, token: string): Promise<unknown> {
  return showDialog({
    title: trans.__('A new token for %1', user),
    body: new View(() => (
      <>
        <CopyField label={trans.__('Token')} text={token} />
        <Notice level="warning">{trans.__('Copy it now. It is not shown again.')}</Notice>
      </>
    )),
    buttons: [Dialog.okButton({ label: trans.__('Close') })],
    hasClose: false,
  });
}

async function makeToken(user: string): Promise<void> {
  let made: Token | undefined;
  await showForm({
    title: trans.__('New token'),
    accept: trans.__('Create'),
    initial: { note: '' },
    fields: form => (
      <TextField
        label={trans.__('Note')}
        help={trans.__('Where it is used, such as a laptop')}
        {...form.bind('note')}
      />
    ),
    submit: async ({ note }) => (made = await tokens.create(user, note.trim())),
  });
  if (made?.token) {
    await showToken(user, made.token);
  }
}

function Tokens({ user, title }: { user: string; title: string }) {
  const revoke = ({ id, note }: Token) =>
    confirm(
      trans.__('Revoke %1', note || id),
      trans.__('Revoke'),
      trans.__('Whatever signed in with this token is signed out, this browser included.'),
      () => tokens.revoke(user, id),
    );
  return (
    <>
      <Heading
        title={title}
        actions={[{ label: trans.__('New token'), run: () => makeToken(user) }]}
      />
      <Loaded from={usePolled(() => tokens.list(user), user, 10_000)}>
        {all =>
          all.length ? (
            <Table
              label={title}
              columns={['ID', trans.__('Note'), trans.__('Created'), trans.__('Actions')]}
              rows={all.map(token => [
                <code>{token.id}</code>,
                token.note,
                <time>{formatTime(token.created_at)}</time>,
                <ActionButton label={trans.__('Revoke')} run={() => revoke(token)} />,
              ])}
            />
          ) : (
            <Hint>{trans.__('No tokens. Make one to sign in with.')}</Hint>
          )
        }
      </Loaded>
    </>
  );
}
