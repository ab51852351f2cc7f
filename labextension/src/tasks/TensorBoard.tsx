/** A task's TensorBoard, in a tab of its own. */
import React from 'react';
import { XzError } from '../api/request';
import { tasks } from '../api/tasks';
import type { Schemas } from '../api/types';
import { pageAddress } from '../place';
import { me } from '../team/me';
import { trans } from '../text';
import { ActionButton, LinkButton } from '../ui/buttons';
import { TextField } from '../ui/fields';
import { showForm } from '../ui/form';
import { Hint } from '../ui/parts';
import { closeTab, openTab } from '../ui/tabs';

function show(name: string, board: Schemas['TensorBoard']): void {
  const address = pageAddress(board.path);
  const label = `TensorBoard: ${name}`;
  const content = () => (
    <>
      <div className="jp-xz-toolbar">
        <code>{board.log_dir}</code>
        <span className="jp-xz-last" />
        <ActionButton label={trans.__('Change folder')} run={() => ask(name, board.log_dir)} />
        <LinkButton label={trans.__('Open in a browser tab')} href={address} />
      </div>
      {me.team ? (
        <Hint>{trans.__("On a team's hub, TensorBoard has a browser tab of its own.")}</Hint>
      ) : (
        <iframe className="jp-xz-frame" title={label} src={address} />
      )}
    </>
  );
  closeTab('tensorboard', name);
  openTab('tensorboard', name, content, label);
  if (me.team) {
    window.open(address, '_blank', 'noopener'); // where a browser blocks it, the link is left
  }
}

async function ask(name: string, folder: string, help?: string): Promise<void> {
  let board: Schemas['TensorBoard'] | undefined;
  await showForm({
    title: trans.__('TensorBoard for %1', name),
    accept: trans.__('Open'),
    initial: { log_dir: folder },
    fields: form => (
      <TextField label={trans.__('Log folder')} help={help} {...form.bind('log_dir')} />
    ),
    submit: async draft => (board = await tasks.tensorboard(name, draft.log_dir)),
  });
  if (board) {
    show(name, board);
  }
}

export async function openTensorBoard(name: string): Promise<void> {
  try {
    show(name, await tasks.tensorboard(name));
  } catch (error) {
    if (!(error instanceof XzError && error.field === 'log_dir')) {
      throw error;
    }
    await ask(name, '/work/output', error.message);
  }
}
