//! Writes a table as a Parquet file.

use std::io::{self, Write};
use std::sync::Arc;

use parquet::basic::{Compression, LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::data_type::{BoolType, ByteArray, ByteArrayType, DataType, DoubleType, Int64Type};
use parquet::errors::{ParquetError, Result as ParquetResult};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter};
use parquet::schema::types::Type;
use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    Text,
    Time,
    Integer,
    Float,
    Boolean,
}

/// Each column's heading and kind.
pub(crate) type Columns = [(String, Kind)];

/// A value for each column. A missing one is null.
pub(crate) type Row = Vec<Value>;

fn schema(columns: &Columns) -> ParquetResult<Type> {
    let column = |(heading, kind): &(String, Kind)| {
        let (physical, logical) = match kind {
            Kind::Text => (Physical::BYTE_ARRAY, Some(LogicalType::String)),
            Kind::Time => (Physical::INT64, Some(LogicalType::timestamp(true, TimeUnit::MILLIS))),
            Kind::Integer => (Physical::INT64, None),
            Kind::Float => (Physical::DOUBLE, None),
            Kind::Boolean => (Physical::BOOLEAN, None),
        };
        Type::primitive_type_builder(heading, physical)
            .with_repetition(Repetition::OPTIONAL)
            .with_logical_type(logical)
            .build()
            .map(Arc::new)
    };
    Type::group_type_builder("tidegate").with_fields(columns.iter().map(column).collect::<ParquetResult<_>>()?).build()
}

fn write_cells<'a, T: DataType>(
    column: &mut SerializedColumnWriter,
    cells: impl Iterator<Item = &'a Value>,
    convert: impl Fn(&Value) -> Option<T::T>,
) -> ParquetResult<()> {
    let mut values = Vec::new();
    let mut are_present = Vec::new();
    for value in cells.map(convert) {
        are_present.push(i16::from(value.is_some()));
        values.extend(value);
    }
    column.typed::<T>().write_batch(&values, Some(&are_present), None).map(drop)
}

fn write_group(
    file: &mut SerializedFileWriter<impl Write + Send>,
    columns: &Columns,
    rows: &[Row],
) -> ParquetResult<()> {
    let text = |value: &Value| match value {
        Value::Null => None,
        Value::String(text) => Some(ByteArray::from(text.as_str())),
        other => Some(other.to_string().into_bytes().into()),
    };
    let integer = |value: &Value| value.as_i64().or(value.as_f64().map(|whole| whole as i64));
    let mut group = file.next_row_group()?;
    for (index, (_, kind)) in columns.iter().enumerate() {
        let Some(mut column) = group.next_column()? else { break };
        let cells = rows.iter().map(|row| &row[index]);
        match kind {
            Kind::Text => write_cells::<ByteArrayType>(&mut column, cells, text)?,
            Kind::Time | Kind::Integer => write_cells::<Int64Type>(&mut column, cells, integer)?,
            Kind::Float => write_cells::<DoubleType>(&mut column, cells, Value::as_f64)?,
            Kind::Boolean => write_cells::<BoolType>(&mut column, cells, Value::as_bool)?,
        }
        column.close()?;
    }
    group.close().map(drop)
}

/// A group of rows is held in memory until it has `group_cells` cells.
pub(crate) fn write<E: From<io::Error>>(
    columns: &Columns,
    group_cells: usize,
    mut next_row: impl FnMut() -> Result<Option<Row>, E>,
    out: impl Write + Send,
) -> Result<(), E> {
    let failed = |error: ParquetError| E::from(io::Error::other(error));
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    let mut file =
        SerializedFileWriter::new(out, schema(columns).map_err(failed)?.into(), properties.into()).map_err(failed)?;
    loop {
        let rows = std::iter::from_fn(|| next_row().transpose()).take(group_cells / columns.len());
        let rows = rows.collect::<Result<Vec<_>, _>>()?;
        if rows.is_empty() {
            return file.close().map(drop).map_err(failed);
        }
        write_group(&mut file, columns, &rows).map_err(failed)?;
    }
}
