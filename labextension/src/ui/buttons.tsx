import { showErrorMessage } from '@jupyterlab/apputils';
import { Button, ellipsesIcon, type LabIcon } from '@jupyterlab/ui-components';
import { CommandRegistry } from '@lumino/commands';
import { Menu } from '@lumino/widgets';
import React, { useState } from 'react';
import { trans } from '../text';
import { Hint, Row } from './parts';

export interface Action {
  label: string;
  run: () => unknown;
  /** It is not possible now. */
  disabled?: boolean;
  /** It is not for this user. */
  hidden?: boolean;
}

/** Run an action, and show its error if it fails. */
export async function perform({ label, run }: Action): Promise<void> {
  try {
    await run();
  } catch (error) {
    await showErrorMessage(label, error as Error);
  }
}

export function ActionButton(props: Action & { primary?: boolean; icon?: LabIcon }) {
  const [busy, setBusy] = useState(false);
  const click = () => {
    if (!busy) {
      setBusy(true);
      void perform(props).finally(() => setBusy(false));
    }
  };
  return props.hidden ? null : (
    <Button
      type="button"
      className={props.primary ? 'jp-xz-button jp-xz-primary' : 'jp-xz-button'}
      disabled={props.disabled}
      onClick={click}
    >
      {props.icon && <props.icon.react tag="span" />}
      {props.label}
    </Button>
  );
}

export function IconButton(props: Action & { icon: LabIcon }) {
  return props.hidden ? null : (
    <Button
      type="button"
      minimal
      className="jp-xz-icon-button"
      title={props.label}
      aria-label={props.label}
      disabled={props.disabled}
      onClick={() => void perform(props)}
    >
      <props.icon.react tag="span" />
    </Button>
  );
}

/** Text that acts as a link, such as a name that opens its object. */
export function TextButton(props: Action) {
  return (
    <button type="button" className="jp-xz-text-button" onClick={() => void perform(props)}>
      {props.label}
    </button>
  );
}

export function LinkButton(props: { label: string; href: string; primary?: boolean }) {
  const className = props.primary ? 'jp-xz-button jp-xz-primary' : 'jp-xz-button';
  return (
    <a className={className} href={props.href} target="_blank" rel="noopener">
      {props.label}
    </a>
  );
}

/** The rarer actions on the object called `name`. */
export function MoreButton({ name, actions }: { name: string; actions: Action[] }) {
  const offered = actions.filter(action => !action.hidden);
  const open = ({ currentTarget }: React.MouseEvent<HTMLButtonElement>) => {
    const commands = new CommandRegistry();
    const menu = new Menu({ commands });
    menu.addClass('jp-ThemedContainer');
    offered.forEach((action, index) => {
      const command = `jupyter-xz:action-${index}`;
      commands.addCommand(command, {
        label: action.label,
        isEnabled: () => !action.disabled,
        execute: () => perform(action),
      });
      menu.addItem({ command });
    });
    menu.aboutToClose.connect(() => currentTarget.focus());
    const { left, bottom } = currentTarget.getBoundingClientRect();
    menu.open(left, bottom);
  };
  const label = trans.__('More actions for %1', name);
  return !offered.length ? null : (
    <Button
      type="button"
      minimal
      className="jp-xz-icon-button jp-xz-last"
      title={label}
      aria-label={label}
      aria-haspopup="menu"
      onClick={open}
    >
      <ellipsesIcon.react tag="span" />
    </Button>
  );
}

/** Moves through a list that is newest first. `full` says that a page may follow. */
export function Pager(props: { page: number; full: boolean; turn: (page: number) => void }) {
  const { page, full, turn } = props;
  return page === 1 && !full ? null : (
    <Row>
      <ActionButton label={trans.__('Newer')} disabled={page === 1} run={() => turn(page - 1)} />
      <Hint>{trans.__('Page %1', page)}</Hint>
      <ActionButton label={trans.__('Older')} disabled={!full} run={() => turn(page + 1)} />
    </Row>
  );
}

/** The title of a page, with the actions that are possible now. */
export function Heading({ title, actions }: { title: string; actions: Action[] }) {
  return (
    <div className="jp-xz-toolbar">
      <h2>{title}</h2>
      <span className="jp-xz-last" />
      {actions.map(action => !action.disabled && <ActionButton key={action.label} {...action} />)}
    </div>
  );
}
