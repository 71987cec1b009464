//! Looks for the pattern in a host tensor. Elements are compared by their bits.

use std::borrow::Cow;

use burn::tensor::{DType, TensorData};

use crate::trace::Scalar;

pub(super) struct Block<'a> {
    dtype: DType,
    shape: Vec<usize>,
    bytes: Cow<'a, [u8]>,
}

impl<'a> Block<'a> {
    pub fn new(data: &'a TensorData) -> Self {
        Self {
            dtype: data.dtype(),
            shape: data.shape().to_vec(),
            bytes: data.as_bytes().into(),
        }
    }

    pub fn bytes(&self) -> usize {
        self.bytes.len()
    }

    pub fn data(&self) -> TensorData {
        TensorData::from_bytes_vec(self.bytes.to_vec(), self.shape.clone(), self.dtype)
    }

    pub fn scalars(&self) -> Vec<Scalar> {
        match self.dtype.is_float() {
            true => self.data().iter().map(Scalar::Float).collect(),
            false => self.data().iter().map(Scalar::Integer).collect(),
        }
    }

    /// Its first slice along `axis`, if all of them are equal.
    pub fn repeated_slice(&self, axis: usize) -> Option<Self> {
        let slice = self.stride(axis);
        let mut bytes = Vec::new();
        for slices in self.bytes.chunks(slice * self.shape[axis]) {
            if slices[slice..] != slices[..slices.len() - slice] {
                return None;
            }
            bytes.extend_from_slice(&slices[..slice]);
        }
        let mut shape = self.shape.clone();
        shape[axis] = 1;
        Some(Self {
            dtype: self.dtype,
            shape,
            bytes: bytes.into(),
        })
    }

    /// If its elements are integers in equal steps: the first and, if there are two, the step.
    pub fn run(&self) -> Option<(i64, Option<i64>)> {
        let values: Vec<_> = self
            .scalars()
            .into_iter()
            .map(Scalar::integer)
            .collect::<Option<_>>()?;
        let mut steps = values.windows(2).map(|pair| pair[1].wrapping_sub(pair[0]));
        let step = steps.next();
        steps
            .all(|same| Some(same) == step)
            .then_some((values[0], step))
    }

    /// Whether `corner` is what remains of this block when each axis is cut to its size.
    pub fn starts_with(&self, corner: &Self) -> bool {
        let fits = corner
            .shape
            .iter()
            .zip(&self.shape)
            .all(|(part, whole)| part <= whole);
        fits && self.matches(&self.bytes, corner, &corner.bytes, 0)
    }

    fn matches(&self, whole: &[u8], corner: &Self, part: &[u8], axis: usize) -> bool {
        if self.shape[axis + 1..] == corner.shape[axis + 1..] {
            return whole.starts_with(part);
        }
        let mut slices = whole
            .chunks(self.stride(axis))
            .zip(part.chunks(corner.stride(axis)));
        slices.all(|(whole, part)| self.matches(whole, corner, part, axis + 1))
    }

    /// In bytes.
    fn stride(&self, axis: usize) -> usize {
        self.bytes.len() / self.shape[..=axis].iter().product::<usize>()
    }
}
