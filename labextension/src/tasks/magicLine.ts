/** The `%xz_train` line that hands off what a form holds. */
import { join } from 'shlex';
import { type Draft, taskDraft, toRequest } from './draft';

type Request = ReturnType<typeof toRequest>;

/** The fields whose option is not simply their name with dashes. */
const FLAGS: Partial<Record<keyof Request, string>> = {
  datasets: 'dataset',
  models: 'model',
  storages: 'storage',
  secrets: 'secret',
  ports: 'port',
  folder: 'workdir',
};

export function magicLine(draft: Draft): string {
  const usual = toRequest(taskDraft());
  const { program, env, output, output_path, ...rest } = toRequest(draft);
  const fields = {
    ...rest,
    secret_values: null,
    env: Object.entries(env).map(([name, value]) => `${name}=${value}`),
    output: (output ?? '') + (output_path ? `@${output_path}` : ''),
  };
  const words = Object.entries(fields).flatMap(([key, value]) => {
    const field = key as keyof Request;
    const flag = `--${FLAGS[field] ?? key.replaceAll('_', '-')}`;
    const given = value === usual[field] ? [] : [value ?? ''].flat().filter(one => one !== '');
    return given.flatMap(one => (one === true ? [flag] : [flag, String(one)]));
  });
  const { kind, target, args } = program;
  const lead = { script: [], module: ['-m'], shell: ['--shell'] }[kind];
  const handsOff = words.includes('--nodes') || words.includes('--queue');
  return `%xz_train ${join([...(handsOff ? [] : ['--submit']), ...words, ...lead, target, ...args])}`;
}
