import { showErrorMessage } from '@jupyterlab/apputils';
import { Button, ellipsesIcon, type LabIcon } from '@jupyterlab/ui-components';
import { CommandRegistry } from '@lumino/commands';
import { Menu } from '@lumino/widgets';
import React, { useState } from 'react';
import { trans } from '../text';

export interface Action {
  label: string;
  run: () => unknown;
  disabled?: boolean;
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
  return (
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
  return (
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
  const open = ({ currentTarget }: React.MouseEvent<HTMLButtonElement>) => {
    const commands = new CommandRegistry();
    const menu = new Menu({ commands });
    menu.addClass('jp-ThemedContainer');
    actions.forEach((action, index) => {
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
  return (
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
