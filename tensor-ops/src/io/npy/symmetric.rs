//! Symmetric tensors in .npz files. docs/symmetric.md has the format.

use std::io::{Read, Seek, Write};

use super::{NpzReader, NpzWriter};
use crate::ir::sectors::{Structure, check_type};
use crate::symmetric::{Charge, Direction, Leg, SymmetricTensor, Symmetry};
use crate::{Device, Element, Result, Tensor};

const VERSION: i64 = 1;

/// For each block: where it starts in the values, and the sector of each leg.
fn block_table(structure: &Structure) -> Vec<i64> {
    let row = |block: usize| {
        [structure.offset(block) as i64]
            .into_iter()
            .chain(structure.sectors(block).iter().map(|&sector| sector.into()))
    };
    (0..structure.count()).flat_map(row).collect()
}

impl<W: Write + Seek> NpzWriter<W> {
    /// Adds a symmetric tensor, as arrays whose names start with `name` and a slash.
    ///
    /// ```
    /// # use tensor_ops::{Device, npy, symmetric::*};
    /// let (device, leg) = (Device::best(), Leg::new(Symmetry::U1, Direction::Out, [(0, 2), (1, 3)])?);
    /// let site = SymmetricTensor::<f64>::random_normal(&device, [leg.clone(), leg.dual()], 0, 1)?;
    /// let mut writer = npy::NpzWriter::new(std::io::Cursor::new(Vec::new()));
    /// writer.add_symmetric("site0", &site)?;
    /// let loaded = npy::NpzReader::new(writer.finish()?)?.symmetric::<f64>("site0", &device)?;
    /// assert_eq!(loaded.subtract(&site)?.norm()?.item()?, 0.0);
    /// # Ok::<(), tensor_ops::Error>(())
    /// ```
    pub fn add_symmetric<T: Element>(
        &mut self,
        name: &str,
        tensor: &SymmetricTensor<T>,
    ) -> Result<&mut Self> {
        let (symmetry, legs) = (tensor.symmetry(), tensor.legs());
        let wide = |values: &[i32]| Vec::from_iter(values.iter().map(|&value| i64::from(value)));
        let sectors = legs.iter().flat_map(Leg::sectors);
        let sectors = sectors
            .flat_map(|(charge, extent)| wide(charge.values()).into_iter().chain([*extent as i64]));
        let counts = legs
            .iter()
            .flat_map(|leg| [leg.direction().sign().into(), leg.sectors().len() as i64]);
        let tables = [
            ("version", None, vec![VERSION]),
            ("moduli", None, wide(symmetry.moduli())),
            ("charge", None, wide(tensor.charge().values())),
            ("legs", Some(2), counts.collect()),
            (
                "sectors",
                Some(symmetry.moduli().len() + 1),
                sectors.collect(),
            ),
            (
                "blocks",
                Some(legs.len() + 1),
                block_table(&tensor.structure),
            ),
        ];
        for (part, width, numbers) in tables {
            let shape = width.map_or(vec![numbers.len()], |width| {
                vec![numbers.len() / width, width]
            });
            self.add(
                &format!("{name}/{part}"),
                Tensor::from_slice(Device::host(), shape, &numbers)?,
            )?;
        }
        self.add(&format!("{name}/values"), tensor.values())
    }
}

impl<R: Read + Seek> NpzReader<R> {
    /// Reads what [`add_symmetric`](NpzWriter::add_symmetric) wrote. The values are converted as by
    /// [`Array::into_tensor`](super::Array::into_tensor).
    ///
    /// # Errors
    ///
    /// If an array is missing or damaged, is of a later version, or does not agree with the others.
    pub fn symmetric<T: Element>(
        &mut self,
        name: &str,
        device: &Device,
    ) -> Result<SymmetricTensor<T>> {
        check_type(T::DTYPE)?;
        let unusable =
            |problem: String| err!(Interop: ".npz: symmetric tensor {name:?}: {problem}");
        let structure = self
            .structure(name)
            .map_err(|error| unusable(error.to_string()))?;
        let values = self.array(&format!("{name}/values"))?;
        if values.shape() != [structure.len()] {
            return Err(unusable(format!(
                "its blocks have {} elements, but `values` has shape {:?}",
                structure.len(),
                values.shape()
            )));
        }
        Ok(SymmetricTensor {
            values: values.into_tensor(device)?,
            structure,
        })
    }

    /// Integers in rows of this `width`, or else as a vector.
    fn table<N: Element>(
        &mut self,
        name: &str,
        part: &str,
        width: Option<usize>,
    ) -> Result<Vec<N>> {
        let array = self.array(&format!("{name}/{part}"))?;
        if array.shape().get(1..) != Some(width.as_slice()) {
            let wanted = width.map_or("one axis".to_owned(), |width| format!("{width} columns"));
            bail!(Shape: "`{part}` needs {wanted}, but has shape {:?}", array.shape());
        }
        let numbers = array
            .into_tensor(Device::host())
            .map_err(|error| err!(Shape: "in `{part}`, {error}"));
        numbers?.to_vec()
    }

    fn structure(&mut self, name: &str) -> Result<Structure> {
        let version = self.table::<i64>(name, "version", None)?;
        if version != [VERSION] {
            bail!(Unsupported: "its version is {version:?}, and this release reads {VERSION}");
        }
        let symmetry = Symmetry::new(&self.table(name, "moduli", None)?)?;
        let charge = Charge::new(&self.table(name, "charge", None)?)?;
        let width = symmetry.moduli().len() + 1;
        let sectors = self.table::<i64>(name, "sectors", Some(width))?;
        let (mut rows, mut legs) = (sectors.chunks(width), Vec::new());
        for (axis, leg) in self
            .table::<i64>(name, "legs", Some(2))?
            .chunks(2)
            .enumerate()
        {
            let direction = [Direction::In, Direction::Out]
                .into_iter()
                .find(|own| i64::from(own.sign()) == leg[0]);
            let count = usize::try_from(leg[1])
                .ok()
                .filter(|&count| count <= rows.len());
            let Some((direction, count)) = direction.zip(count) else {
                bail!(Shape: "leg {axis} needs a direction of ±1 and at most the {} sectors that are left, but has {leg:?}", rows.len());
            };
            let sector = |row: &[i64]| {
                let values = row[..width - 1]
                    .iter()
                    .map(|&value| i32::try_from(value).ok())
                    .collect::<Option<Vec<_>>>();
                match values.zip(usize::try_from(row[width - 1]).ok()) {
                    Some((values, extent)) => Ok((Charge::new(&values)?, extent)),
                    None => {
                        bail!(Shape: "leg {axis} has the sector {row:?}, whose charge or extent is out of range")
                    }
                }
            };
            legs.push(Leg::new(
                symmetry,
                direction,
                rows.by_ref()
                    .take(count)
                    .map(sector)
                    .collect::<Result<Vec<_>>>()?,
            )?);
        }
        if rows.len() > 0 {
            bail!(Shape: "{} sector(s) belong to no leg", rows.len());
        }
        let structure = Structure::new(symmetry, legs, charge)?;
        if self.table::<i64>(name, "blocks", Some(structure.legs().len() + 1))?
            != block_table(&structure)
        {
            bail!(Shape: "`blocks` does not list those that its legs and its charge allow, in their order");
        }
        Ok(structure)
    }
}
