//! Writes the header and the launches of one tiling. The header takes only numbers and fixed names.

use std::fmt::Write;

use cuda_safe::Grid;

use super::geometry::{ModeList, ProductGeometry};
use super::{Blueprint, ColumnSupply, LINE, WarpgroupTiling};
use crate::DType;
use crate::backend::cuda::generate::{
    Argument, Card, KernelLaunch, KernelSource, Recipe, map, type_name,
};
use crate::ir::problem::Contraction;

/// A type's name in the product's instruction.
fn factor_name(dtype: DType) -> &'static str {
    match dtype {
        DType::F16 => "f16",
        DType::Bf16 => "bf16",
        DType::F8E4M3 => "e4m3",
        DType::F8E5M2 => "e5m2",
        _ => "tf32",
    }
}

impl Blueprint<'_> {
    /// The lines of a side's box.
    fn lines(&self, side: usize) -> usize {
        match (self.geometry.sides[side].depth_major, side) {
            (true, 0) => 64,
            (true, _) => {
                self.tiling.columns >> u8::from(self.tiling.supply == ColumnSupply::Paired)
            }
            (false, _) => LINE / self.geometry.size(),
        }
    }

    /// The body of a function that gives the place in the output of a list's `index`.
    fn offset(&self, list: &ModeList) -> String {
        let (mut text, mut divisor) = ("return 0".to_owned(), 1);
        for &mode in &list.modes {
            let (extent, stride) = (self.geometry.problem.extents[mode], self.out.strides[mode]);
            let _ = write!(text, " + Offset(index / {divisor} % {extent}) * {stride}");
            divisor *= extent;
        }
        text
    }

    fn side(&self, side: usize) -> String {
        let (own, name, length) = (
            &self.geometry.sides[side],
            ["Rows", "Columns"][side],
            [64, self.tiling.columns][side],
        );
        let (element, run, pieces, lines) = (
            type_name(own.input.dtype),
            own.list.run,
            self.pieces[side],
            self.lines(side),
        );
        let (count, depth_major, offset) = (
            pieces * own.list.runs,
            own.depth_major,
            self.offset(&own.list),
        );
        let mut coordinates = if depth_major {
            "depth, start"
        } else {
            "start, depth"
        }
        .to_owned();
        for axis in &own.outer {
            let _ = write!(
                coordinates,
                ", int({} / {} % {})",
                axis.of, axis.divisor, axis.extent
            );
        }
        format!(
            "struct {name} {{
    using Element = {element};
    static constexpr int RUN = {run}, LENGTH = {length}, PIECES = {pieces}, COUNT = {count}, BOX = {lines};
    static constexpr bool DEPTH_MAJOR = {depth_major};
    static INLINE Offset offset(unsigned index) {{ {offset}; }}
    static INLINE Pack<int, 5> coordinates(int start, unsigned run, int depth, unsigned depth_run, unsigned batch) {{ return {{{coordinates}}}; }}
}};\n"
        )
    }

    /// The macros that hopper.cuh needs.
    fn instruction(&self) -> String {
        let (ProductGeometry { sides, .. }, columns, size) =
            (self.geometry, self.tiling.columns, self.geometry.size());
        let list =
            |item: fn(usize) -> String| Vec::from_iter((0..columns / 2).map(item)).join(", ");
        let (registers, operands) = (
            list(|index| format!("%{}", index + 2)),
            list(|index| format!("\"+f\"(sums[{index}])")),
        );
        let ([a, b], depth) = (
            sides.each_ref().map(|side| factor_name(side.input.dtype)),
            32 / size,
        );
        let turned = sides
            .iter()
            .filter(|_| size == 2)
            .map(|side| if side.depth_major { ", 0" } else { ", 1" });
        let (turned, first) = (String::from_iter(turned), columns / 2 + 2);
        let rows = match self.geometry.gathers() {
            true => format!(
                "{{%{first}, %{}, %{}, %{}}}",
                first + 1,
                first + 2,
                first + 3
            ),
            false => format!("%{first}"),
        };
        format!(
            "#define PRODUCT_TEXT \"m64n{columns}k{depth}.f32.{a}.{b} {{{registers}}}, {rows}, %0, adds, 1, 1{turned}\"\n#define PRODUCT_SUMS {operands}\n"
        )
    }

    fn header(&self, card: &Card) -> String {
        let (
            Self {
                geometry,
                row_tiles,
                tiles,
                steps,
                stages,
                split_stride,
                ..
            },
            WarpgroupTiling { supply, splits, .. },
        ) = (self, self.tiling);
        let (problem, [side, _, vector]) = (geometry.problem, self.writing());
        let reach = self.out.span(&problem.extents).max(split_stride * splits);
        let offset = if reach < 1 << 30 { "int" } else { "long long" };
        let [element, result] = [self.out.dtype, self.result].map(type_name);
        let (band, shared_bytes) = (
            if supply == ColumnSupply::Resident {
                1
            } else {
                16.min(*row_tiles)
            },
            card.shared_bytes,
        );
        let (per_split, length, pieces, batch) = (
            steps.div_ceil(splits),
            LINE / geometry.size(),
            self.pieces[2],
            self.offset(&geometry.batch),
        );
        let cluster = if supply == ColumnSupply::Paired {
            "IN_PAIRS"
        } else {
            ""
        };
        let flags = [
            ("PAIRED", supply == ColumnSupply::Paired),
            ("RESIDENT", supply == ColumnSupply::Resident),
            ("FILLS_CARD", self.blocks == card.multiprocessors),
            ("SHORT_SUMS", geometry.size() == 1),
            ("GATHERED", geometry.gathers()),
            ("ALONG_ROWS", side == 0),
            ("ACCUMULATE", problem.accumulate && splits == 1),
        ];
        let flags = flags
            .map(|(name, value)| format!("constexpr bool {name} = {value};\n"))
            .concat();
        let parts = [flags, self.side(0), self.side(1), self.instruction()].concat();
        format!(
            "using Offset = {offset};
using Element = {element};
using Result = {result};
constexpr int TILES = {tiles}, ROW_TILES = {row_tiles}, BAND = {band}, STEPS = {steps}, SPLITS = {splits}, STEPS_PER_SPLIT = {per_split};
constexpr int STAGES = {stages}, VECTOR = {vector}, SHARED_BYTES = {shared_bytes};
constexpr Offset SPLIT_STRIDE = {split_stride};
struct Depth {{ static constexpr int LENGTH = {length}, PIECES = {pieces}; }};
INLINE Offset batch_offset(unsigned index) {{ {batch}; }}
#define CLUSTER {cluster}
{parts}"
        )
    }
}

pub(in crate::backend::cuda::generate) fn recipe(
    problem: &Contraction,
    &tiling: &WarpgroupTiling,
    card: &Card,
) -> Option<Recipe> {
    let geometry =
        ProductGeometry::new(problem, &tiling).filter(|_| card.has_warpgroups(problem))?;
    let own = Blueprint::new(&geometry, tiling, card)?;
    let mapped = |side: usize| {
        Argument::Mapped(
            side ^ usize::from(tiling.swapped),
            geometry.map(side, own.lines(side)),
        )
    };
    let launch = KernelLaunch {
        source: KernelSource {
            file: "warpgroups.cu",
            header: own.header(card),
        },
        grid: Grid::linear(own.blocks as u32, 384).with_shared_bytes(card.shared_bytes as u32),
        arguments: vec![mapped(0), mapped(1)],
        scalars: vec![DType::F32; 2],
    };
    let supply = match tiling.supply {
        ColumnSupply::Alone => "",
        ColumnSupply::Paired => ", in pairs",
        ColumnSupply::Resident => ", with resident columns",
    };
    let summary = format!(
        "tiles of 128x{}x{} on warpgroups{supply}",
        tiling.columns,
        LINE / geometry.size()
    );
    map::product_recipe(
        problem,
        launch,
        summary,
        [tiling.splits, own.split_stride],
        card,
    )
}
