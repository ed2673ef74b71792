//! Tables for people, and JSON for scripts.

use clap::{Args, ValueEnum};
use comfy_table::Table;
use comfy_table::presets::NOTHING;
use serde_json::Value;
use wadi_startup::say;

#[derive(Args)]
pub struct Output {
    /// How results are printed
    #[arg(long, global = true, value_name = "FORMAT", default_value = "table", ignore_case = true)]
    output: Format,
    /// The same as --output json
    #[arg(long, global = true, conflicts_with = "output")]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    #[value(alias = "text")]
    Table,
    Json,
}

impl Output {
    pub fn is_json(&self) -> bool {
        self.json || self.output == Format::Json
    }

    /// What a command has done. As JSON, the exit status says that.
    pub fn confirm(&self, done: impl std::fmt::Display) {
        if !self.is_json() {
            say(done);
        }
    }

    /// What a command has done, as a sentence or as an object.
    pub fn report(&self, done: impl std::fmt::Display, object: Value) {
        if self.is_json() { say(object) } else { say(done) }
    }

    pub fn print_record(&self, fields: Vec<(&str, Value)>) {
        self.print_sections(fields, Vec::new());
    }

    pub fn print_table<const N: usize>(&self, columns: [&str; N], rows: impl Iterator<Item = [Value; N]>) {
        let rows = Rows::new(columns, rows);
        if self.is_json() { say(rows.into_json()) } else { rows.print() }
    }

    /// Fields, and tables that belong to them. As JSON, each table is one more field.
    pub fn print_sections(&self, fields: Vec<(&str, Value)>, tables: Vec<(&str, Rows<'_>)>) {
        if self.is_json() {
            let tables = tables.into_iter().map(|(name, rows)| (name, rows.into_json()));
            return say(fields.into_iter().chain(tables).collect::<Value>());
        }
        print_columns(fields.iter().map(|(name, value)| vec![name.replace('_', " "), text(value)]));
        for (_, table) in tables.into_iter().filter(|(_, table)| !table.rows.is_empty()) {
            say("");
            table.print();
        }
    }
}

pub struct Rows<'a> {
    columns: Vec<&'a str>,
    rows: Vec<Vec<Value>>,
}

impl<'a> Rows<'a> {
    pub fn new<const N: usize>(columns: [&'a str; N], rows: impl IntoIterator<Item = [Value; N]>) -> Self {
        Self { columns: columns.into(), rows: rows.into_iter().map(Vec::from).collect() }
    }

    fn into_json(self) -> Value {
        self.rows.into_iter().map(|row| self.columns.iter().copied().zip(row).collect::<Value>()).collect()
    }

    fn print(self) {
        let heading = self.columns.iter().map(|name| name.to_uppercase()).collect();
        print_columns([heading].into_iter().chain(self.rows.iter().map(|row| row.iter().map(text).collect())));
    }
}

/// Unix milliseconds as a time in UTC, to the second.
pub fn time(ms: Option<i64>) -> Value {
    ms.and_then(|ms| jiff::Timestamp::from_second(ms / 1000).ok()).map_or(Value::Null, |at| at.to_string().into())
}

fn text(value: &Value) -> String {
    match value {
        Value::Null => "-".to_owned(),
        Value::Bool(is_so) => if *is_so { "yes" } else { "no" }.to_owned(),
        // Names come from other users, and must not drive the terminal.
        Value::String(text) if text.contains(char::is_control) => text.escape_debug().to_string(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

fn print_columns(rows: impl Iterator<Item = Vec<String>>) {
    let mut table = Table::new();
    table.load_style(NOTHING).add_rows(rows);
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    if !table.is_empty() {
        say(table.trim_fmt());
    }
}
