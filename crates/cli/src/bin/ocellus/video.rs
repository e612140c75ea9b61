//! Taking frames from a video file with `ffmpeg`.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Command, Stdio};

use ocellus_engine::chat::{Detail, Image, ImageSource, Video};
use ocellus_engine::{ErrorCode, Result, VideoSampling};

/// The frames that a model asks for.
pub fn sample(path: &Path, sampling: VideoSampling, detail: Detail) -> Result<Video> {
    let unreadable = |fault: &dyn std::fmt::Display| {
        ErrorCode::InvalidImage.with(format!("the video {} cannot be read: {fault}", path.display()))
    };
    std::fs::metadata(path).map_err(|error| unreadable(&error))?;
    let mut ffmpeg = command(path, sampling).spawn().map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => {
            ErrorCode::Io.with("--video needs ffmpeg, which is not on the PATH; install it, or give frames with -i")
        }
        _ => ErrorCode::Io.with(format!("ffmpeg cannot be started: {error}")),
    })?;
    let (frames, complaints) = (ffmpeg.stdout.take(), ffmpeg.stderr.take());
    let last_complaint = std::thread::spawn(|| BufReader::new(complaints?).lines().map_while(io::Result::ok).last());
    let video = frames.map(|frames| thin_out(BufReader::new(frames), sampling, detail));
    let has_succeeded = ffmpeg.wait().is_ok_and(|status| status.success());
    match video {
        Some(Ok(video)) if has_succeeded && !video.frames.is_empty() => Ok(video),
        _ => Err(unreadable(&format!(
            "{:.300}",
            last_complaint.join().ok().flatten().as_deref().unwrap_or("it has no frames")
        ))),
    }
}

/// It writes upright frames with square pixels, as PPM files.
fn command(path: &Path, VideoSampling { fps, max_side: side, .. }: VideoSampling) -> Command {
    let fitted = format!("scale='min({side},iw)':'min({side},ih)':force_original_aspect_ratio=decrease");
    let filters = format!("fps={fps}:round=up,scale='iw*if(sar,sar,1)':ih,{fitted}");
    // A name with a colon is no address then, and a playlist cannot name one.
    let mut input = OsString::from("file:");
    input.push(path);
    let mut command = Command::new("ffmpeg");
    command.args(["-nostdin", "-v", "error", "-protocol_whitelist", "file", "-i"]).arg(input);
    command.args(["-an", "-sn", "-vf", &filters, "-pix_fmt", "rgb24", "-c:v", "ppm", "-f", "image2pipe", "-"]);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// Reads all frames. Whenever there would be too many, every other one is dropped, and the rate is halved.
fn thin_out(mut files: impl BufRead, sampling: VideoSampling, detail: Detail) -> io::Result<Video> {
    let (mut frames, mut stride) = (Vec::new(), 1_u64);
    for number in 0_u64.. {
        let Some((width, height, rgb)) = read_ppm(&mut files)? else { break };
        if number.is_multiple_of(stride) {
            let rgba = rgb.as_chunks().0.iter().flat_map(|&[red, green, blue]| [red, green, blue, u8::MAX]).collect();
            frames.push(Image { source: ImageSource::Pixels { width, height, rgba }, detail });
        }
        if frames.len() > sampling.max_frames as usize {
            frames = frames.into_iter().step_by(2).collect();
            stride *= 2;
        }
    }
    Ok(Video::new(frames, sampling.fps / stride as f64))
}

/// The next picture's width, height and pixels, unless there is none. Its header is three lines.
fn read_ppm(files: &mut impl BufRead) -> io::Result<Option<(u32, u32, Vec<u8>)>> {
    let header: Vec<String> = files.by_ref().lines().take(3).collect::<io::Result<_>>()?;
    let Some(size) = header.get(1) else { return Ok(None) };
    let size = size.split_once(' ').and_then(|(width, height)| Some((width.parse().ok()?, height.parse().ok()?)));
    let (width, height): (u16, u16) = size.ok_or(io::ErrorKind::InvalidData)?;
    let mut rgb = vec![0; 3 * usize::from(width) * usize::from(height)];
    Read::read_exact(files, &mut rgb)?;
    Ok(Some((width.into(), height.into(), rgb)))
}
