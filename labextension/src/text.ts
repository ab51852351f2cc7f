/** The translator, and numbers as people read them. */
import { Time } from '@jupyterlab/coreutils';
import { type ITranslator, nullTranslator } from '@jupyterlab/translation';

const DOMAIN = 'jupyter_xz';

export let trans = nullTranslator.load(DOMAIN);

export function setTranslator(translator: ITranslator): void {
  trans = translator.load(DOMAIN);
}

function locale(): string | undefined {
  return document.documentElement.lang || undefined;
}

export function formatNumber(value: number, options: Intl.NumberFormatOptions = {}): string {
  return value.toLocaleString(locale(), { maximumFractionDigits: 1, ...options });
}

/** In the units that the command line shows and accepts. */
export function formatSize(bytes: number): string {
  const units = ['B', 'KiB', 'MiB', 'GiB', 'TiB'];
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), units.length - 1);
  return `${formatNumber(bytes / 1024 ** power)}\u00a0${units[power]}`;
}

export function formatSeconds(seconds: number): string {
  const [unit, length] =
    seconds < 120 ? ['second', 1] : seconds < 7200 ? ['minute', 60] : ['hour', 3600];
  return formatNumber(seconds / length, { style: 'unit', unit });
}

export function formatTime(time: string): string {
  return new Date(time).toLocaleString(locale(), { dateStyle: 'medium', timeStyle: 'medium' });
}

export function formatAge(time: string): string {
  return Time.formatHuman(time, 'narrow');
}
