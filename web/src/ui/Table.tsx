import { ArrowDown, ArrowUp } from "lucide-preact";
import type { ComponentChildren, VNode } from "preact";
import { useMemo, useState } from "preact/hooks";
import { sortBy, type SortKey } from "../lib/sort";

export interface Column<Row> {
  /** The heading. In lower case it also names the column in `sort`. */
  title: string;
  cell: (row: Row) => ComponentChildren;
  /** What the column sorts by, if it can. */
  sortKey?: (row: Row) => SortKey;
  /** It sorts too, but the caller does that: the rows come in order. */
  presorted?: boolean;
  /** A CSS width. In a virtual table, columns without one share the rest. */
  width?: string;
  align?: "end";
  /** Left out on narrow screens. */
  optional?: boolean;
  /** The heading is read out but not shown, as over buttons. */
  untitled?: boolean;
}

interface TableProps<Row> {
  label: string;
  columns: readonly Column<Row>[];
  rows: readonly Row[];
  rowKey: (row: Row) => string;
  /** A column's title in lower case, led by `-` if descending, and its setter: what `useParam` returns. */
  sort?: readonly [string, (sort: string) => void];
  /** Draws only the rows in view, in a box that scrolls. Each row is then one line. */
  virtual?: boolean;
  /** The CSS width below which it scrolls sideways. */
  minWidth?: string;
  /** Shown in its place when there are no rows. */
  empty?: ComponentChildren;
}

/** As in `table.css`. */
const ROW_HEIGHT = 40;
/** Rows are drawn in blocks, one beyond each end of the view, so that the Tab key always has a next row to go to. */
const BLOCK = 10;

const nameOf = (column: { title: string }): string => column.title.toLowerCase();

export function Table<Row>(props: TableProps<Row>): VNode {
  const { label, columns, rows, rowKey, virtual = false, minWidth, empty } = props;
  const ownSort = useState("");
  const [sort, setSort] = props.sort ?? ownSort;
  const descending = sort.startsWith("-");
  const sorter = columns.find((column) => nameOf(column) === sort.replace(/^-/, ""));
  const sortKey = sorter?.sortKey;
  const sorted = useMemo(() => (sortKey ? sortBy(rows, sortKey, descending) : rows), [rows, sortKey, descending]);
  const [topBlock, setTopBlock] = useState(0);

  if (rows.length === 0 && empty) return <>{empty}</>;

  const count = virtual ? Math.ceil(screen.height / ROW_HEIGHT) + 3 * BLOCK : rows.length;
  const first = Math.max(0, Math.min((topBlock - 1) * BLOCK, rows.length - count));
  const shown = sorted.slice(first, first + count);
  const spacer = (key: string, hidden: number): VNode | false =>
    hidden > 0 && <tr key={key} aria-hidden style={{ height: `${hidden * ROW_HEIGHT}px` }} />;
  const cellProps = (column: Column<Row>): object => ({
    class: column.optional ? "optional" : undefined,
    "data-align": column.align,
  });

  const sorts = (column: Column<Row>): boolean => column.presorted ?? column.sortKey !== undefined;
  const heading = (column: Column<Row>): VNode => {
    const name = nameOf(column);
    const isSorter = column === sorter && sorts(column);
    const Arrow = descending ? ArrowDown : ArrowUp;
    return (
      <th
        key={name}
        scope="col"
        style={{ width: column.width }}
        aria-sort={isSorter ? (descending ? "descending" : "ascending") : undefined}
        {...cellProps(column)}
      >
        {sorts(column) ? (
          <button type="button" onClick={() => setSort(!isSorter ? name : descending ? "" : `-${name}`)}>
            {column.title}
            {isSorter && <Arrow size={13} />}
          </button>
        ) : (
          <span class={column.untitled ? "visually-hidden" : undefined}>{column.title}</span>
        )}
      </th>
    );
  };

  return (
    <div
      class={virtual ? "table-scroll virtual" : "table-scroll"}
      role="group"
      aria-label={label}
      tabIndex={0}
      onScroll={(event) => setTopBlock(Math.floor(event.currentTarget.scrollTop / ROW_HEIGHT / BLOCK))}
    >
      <table class="table" aria-label={label} aria-rowcount={rows.length + 1} style={{ minWidth }}>
        <thead>
          <tr aria-rowindex={1}>{columns.map(heading)}</tr>
        </thead>
        <tbody>
          {spacer("above", first)}
          {shown.map((row, index) => (
            <tr key={rowKey(row)} aria-rowindex={first + index + 2}>
              {columns.map((column) => (
                <td key={column.title} {...cellProps(column)}>
                  {column.cell(row)}
                </td>
              ))}
            </tr>
          ))}
          {spacer("below", rows.length - first - shown.length)}
        </tbody>
      </table>
    </div>
  );
}
