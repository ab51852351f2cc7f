/** JupyterLab at a team hub's own address, where it has no kernels, files or stored settings. */
import type { JupyterFrontEnd, JupyterFrontEndPlugin } from '@jupyterlab/application';
import { IWindowResolver } from '@jupyterlab/apputils';
import { PageConfig } from '@jupyterlab/coreutils';
import { IServerSettings, ServerConnection, type ServiceManagerPlugin } from '@jupyterlab/services';
import { Widget } from '@lumino/widgets';
import React from 'react';
import { createMachine } from '../machines/form';
import { startTraining } from '../tasks/form';
import { trans } from '../text';
import { ActionButton } from '../ui/buttons';
import { openTab } from '../ui/tabs';

const NO_KERNEL = { name: 'none', spec: { argv: [], display_name: '', language: '' } };
const USER = PageConfig.getOption('xzUser');
const LAYOUT = `jupyter-xz:layout:${USER}`;

/** What JupyterLab's managers poll, whichever plugins run. The hub would refuse each. */
const ANSWERS: Record<string, unknown> = {
  'api/kernels': [],
  'api/sessions': [],
  'api/kernelspecs': { default: 'none', kernelspecs: { none: { ...NO_KERNEL, resources: {} } } },
  'api/me': { identity: { username: USER, name: USER, initials: '' }, permissions: {} },
};

/** The browser tab keeps its own layout, and changes of settings are dropped. */
async function answerHere(request: Request, path: string): Promise<Response | undefined> {
  const isLayout = path.startsWith('lab/api/workspaces/');
  if (request.method === 'PUT' && path.startsWith('lab/api/')) {
    if (isLayout) {
      sessionStorage.setItem(LAYOUT, await request.text());
    }
    return new Response(null, { status: 204 });
  }
  if (isLayout) {
    return new Response(sessionStorage.getItem(LAYOUT) ?? '{"data": {}, "metadata": {}}');
  }
  return path in ANSWERS ? Response.json(ANSWERS[path]) : undefined;
}

const serverSettings: ServiceManagerPlugin<ServerConnection.ISettings> = {
  id: 'jupyter-xz:server-settings',
  description: "Keeps JupyterLab from asking a team's hub for what it does not serve.",
  autoStart: true,
  provides: IServerSettings,
  activate: () => {
    const usual = ServerConnection.makeSettings();
    const base = new URL(usual.baseUrl).pathname;
    return ServerConnection.makeSettings({
      fetch: async (input, init) => {
        const request = new Request(input, init);
        const path = new URL(request.url).pathname.slice(base.length);
        return (await answerHere(request, path)) ?? fetch(request);
      },
      // A socket that never opens, and so is never dialled again.
      WebSocket: class {
        close = () => undefined;
      } as unknown as typeof WebSocket,
    });
  },
};

const resolver: JupyterFrontEndPlugin<IWindowResolver> = {
  id: 'jupyter-xz:resolver',
  description: 'Lets every browser tab use the same address.',
  provides: IWindowResolver,
  activate: () => ({ name: 'default' }),
};

/** They take the place of JupyterLab's own, which the hub disables. */
export const standIns = [serverSettings, resolver];

function Welcome() {
  return (
    <div className="jp-xz-welcome">
      <h2>{trans.__('Machines and training')}</h2>
      <p>
        {trans.__(
          'Notebooks, terminals and files are in your machines. Open one from the sidebar, or hand off a folder or a code package as a task.',
        )}
      </p>
      <div className="jp-xz-toolbar">
        <ActionButton primary label={trans.__('New machine')} run={() => createMachine()} />
        <ActionButton label={trans.__('Start training')} run={() => startTraining()} />
      </div>
    </div>
  );
}

/** In the launcher's place, when no other tab has come back. */
export function welcome(app: JupyterFrontEnd): void {
  const passing = Object.assign(new Widget(), { id: 'jupyter-xz-passing' });
  app.shell.add(passing, 'right'); // JupyterLab hides an empty side only once it has had a widget
  passing.dispose();
  if (app.shell.widgets('main').next().done) {
    openTab('welcome', '', () => <Welcome />, trans.__('Welcome'));
  }
}
