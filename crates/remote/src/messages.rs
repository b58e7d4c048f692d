//! What crosses the link. The agent passes on to the runner what is not its own business.

use std::ffi::OsString;
use std::path::PathBuf;

use protocol::{Message, Request, raw_path};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::delta::{Batch, Signature};
use crate::files::Stamp;

/// How much of the program's input, or of its output, may be on its way. An interrupt and its
/// answer wait behind no more than this.
pub const STREAM_WINDOW: usize = 256 << 10;
pub const DOWNLOAD_PIECE_BYTES: usize = 256 << 10;
pub const INTERRUPTED: &str = "Interrupted.";

#[derive(Serialize, Deserialize)]
pub enum Up {
    Job(Job),
    Password(String),
    /// The user has suspended the client, or resumed it.
    Suspended(bool),
    Interrupt,
    /// From the agent to the runner.
    Begin(Start),
    Request(Request),
    /// Empty at the end.
    Input(ByteBuf),
    OutputTaken(usize),
    OutputClosed(Stream),
}

/// The agent does these in order.
#[derive(Serialize, Deserialize)]
pub enum Job {
    Open {
        /// Tells this project from the user's others.
        name: String,
        #[serde(with = "raw_path::optional")]
        folder: Option<PathBuf>,
    },
    /// Begins a transfer, unless nothing is lacking.
    Offer(Offer),
    /// More of the entry with this index.
    Batch(usize, Batch),
    EndFile(usize, blake3::Hash),
    /// Ends a transfer, whole or not. It alone reports the transfer's failure.
    EndTransfer,
    Build(String),
    Start(Start),
}

#[derive(Default, Serialize, Deserialize)]
pub struct Offer {
    pub entries: Vec<Entry>,
    pub empty_folders: Vec<OsString>,
    /// Whether synced files that are no longer offered go.
    pub syncs: bool,
    /// Beneath these, any file of ours goes that is no longer offered.
    pub named: Vec<OsString>,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    /// Within the workspace.
    #[serde(with = "raw_path")]
    pub path: PathBuf,
    pub stamp: Stamp,
    pub mode: u32,
    /// Where it points, if it is a symbolic link.
    #[serde(with = "raw_path::optional")]
    pub link: Option<PathBuf>,
    pub is_synced: bool,
    pub is_named: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Start {
    pub sudo: bool,
    #[serde(with = "raw_path")]
    pub folder: PathBuf,
    #[serde(with = "raw_path::optional")]
    pub workspace: Option<PathBuf>,
    pub environment: Vec<(OsString, OsString)>,
    /// Relative to `folder`.
    pub downloads: Vec<OsString>,
    pub input_is_terminal: bool,
    /// Output and errors. The second is `None` if both go to one place, and so keep their order.
    pub outputs: (Sink, Option<Sink>),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Sink {
    Pipe,
    Terminal { rows: u16, columns: u16 },
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stream {
    Output,
    Errors,
}

#[derive(Serialize, Deserialize)]
pub enum Down {
    Answer(Answer),
    Notice(String),
    /// From the runner to the agent, which answers with `Begin`.
    Ready,
    Message(Message),
    Output(Stream, ByteBuf),
    /// Whether the program is reading from its terminal.
    WantsInput(bool),
    InputTaken(usize),
    Download(usize, Download),
    /// With the reason, unless the engine was asked to quit.
    Ended(Option<String>),
}

/// To a [`Job`].
#[derive(Serialize, Deserialize)]
pub enum Answer {
    Opened(Places),
    Lacks(usize, Signature),
    BatchTaken,
    /// The transfer has failed, and `EndTransfer` will say why.
    Refused,
    BuildOutput(ByteBuf),
    NeedsPassword,
    Done(Result<(), String>),
}

#[derive(Default, Serialize, Deserialize)]
pub struct Places {
    #[serde(with = "raw_path")]
    pub workspace: PathBuf,
    /// Where the login left us.
    #[serde(with = "raw_path")]
    pub login: PathBuf,
    #[serde(with = "raw_path")]
    pub home: PathBuf,
    pub library_path: Option<OsString>,
}

#[derive(Serialize, Deserialize)]
pub enum Download {
    Begin {
        size: u64,
    },
    /// Compressed.
    Bytes(ByteBuf),
    End(Result<(), String>),
}
