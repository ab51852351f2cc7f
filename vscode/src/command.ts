/** `jupyter xz` on this computer. */
import { execFile } from 'node:child_process';
import { Refusal } from './hub';

const MISSING = 'jupyter-xz is not on the PATH of VS Code. Start VS Code from its environment.';

export function runCommand(words: string[], cwd: string): Promise<string> {
  return new Promise((resolve, reject) =>
    execFile('jupyter-xz', words, { cwd }, (error, printed, said) => {
      if (error) {
        reject(
          new Refusal(error.code === 'ENOENT' ? MISSING : said.replace(/^Error: /m, '').trim()),
        );
      } else {
        resolve(printed);
      }
    }),
  );
}
