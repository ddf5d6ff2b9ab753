//! The accumulators of all fields, for a window or a slice of one.

use super::{Accumulator, AccumulatorParts, Mergeable, Summary};
use crate::model::reading::{Field, FieldName, Labels, by_name};
use crate::model::time::EventTime;

impl Summary {
    pub fn fields(&self) -> &[(FieldName, Accumulator)] {
        &self.fields
    }

    fn find(&self, name: &FieldName) -> Result<usize, usize> {
        self.fields.binary_search_by(|(known, _)| by_name(known, name))
    }

    fn accumulator(&mut self, name: &FieldName) -> &mut Accumulator {
        let index = self.find(name).unwrap_or_else(|index| {
            // Most rows have a field or two, and there may be a great many rows.
            self.fields.reserve_exact(if self.fields.len() == self.fields.capacity() {
                1 + self.fields.len() / 8
            } else {
                0
            });
            self.fields.insert(index, (name.clone(), Accumulator::default()));
            index
        });
        &mut self.fields[index].1
    }

    /// Adds a field without a value, unless it is there already.
    pub fn mention(&mut self, name: &str, max_fields: usize) {
        if self.fields.len() < max_fields {
            self.accumulator(&name.into());
        }
    }

    pub fn has_all(&self, fields: &[Field]) -> bool {
        self.count_new(fields) == 0
    }

    fn count_new(&self, fields: &[Field]) -> usize {
        let is_at = |index: usize, field: &Field| {
            self.fields.get(index).is_some_and(|(name, _)| by_name(name, &field.name).is_eq())
        };
        fields
            .iter()
            .enumerate()
            .filter(|(index, field)| !is_at(*index, field) && self.find(&field.name).is_err())
            .count()
    }

    #[inline]
    pub fn has_room_for(&self, fields: &[Field], max_fields: usize) -> bool {
        let room = max_fields.saturating_sub(self.fields.len());
        if fields.len() <= room {
            return true;
        }
        self.count_new(fields) <= room
    }

    #[inline]
    pub fn add(
        &mut self,
        fields: &[Field],
        time: EventTime,
        corrected: bool,
        parts_of: impl Fn(&FieldName) -> AccumulatorParts,
    ) {
        self.readings += 1;
        self.corrected |= corrected;
        for (index, field) in fields.iter().enumerate() {
            let parts = parts_of(&field.name);
            // Both lists are sorted, and mostly have the same names.
            match self.fields.get_mut(index) {
                Some((name, accumulator)) if by_name(name, &field.name).is_eq() => accumulator.add(field, time, parts),
                _ => self.accumulator(&field.name).add(field, time, parts),
            }
        }
    }

    /// The labels of the newest reading that has brought any.
    pub fn labels(&self) -> Option<&Labels> {
        self.labels.as_deref().map(|(_, labels)| labels)
    }

    pub fn note_labels(&mut self, time: EventTime, labels: &[(FieldName, String)]) {
        let (newest, known) = &mut **self.labels.get_or_insert_with(|| Box::new((time, Labels::new())));
        if time >= *newest {
            *newest = time;
            if known != labels {
                *known = labels.to_vec();
            }
        }
    }

    pub fn merge(&mut self, other: &Summary) {
        if let Some((time, labels)) = other.labels.as_deref() {
            self.note_labels(*time, labels);
        }
        self.readings += other.readings;
        self.corrected |= other.corrected;
        for (name, accumulator) in &other.fields {
            self.accumulator(name).merge(accumulator);
        }
    }

    pub fn heap_bytes(&self) -> usize {
        let bytes_per_field = size_of::<(FieldName, Accumulator)>() + 32;
        // A row is weighed at each change, so a wide one is judged by a sample.
        let step = 1 + self.fields.len() / 64;
        let sample = self.fields.iter().step_by(step);
        let fields: usize =
            sample.map(|(name, accumulator)| bytes_per_field + name.len() + accumulator.heap_bytes()).sum();
        let labels: usize = self.labels().into_iter().flatten().map(|(_, text)| 96 + text.len()).sum();
        step * fields + labels
    }
}

impl Mergeable for Summary {
    fn append(&mut self, later: &Summary) {
        self.merge(later);
    }

    fn heap_bytes(&self) -> usize {
        Summary::heap_bytes(self)
    }
}
